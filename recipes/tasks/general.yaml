# Any conversation. It is the default for your own logs, and the one to extend for a task of your own.
goal: Help the user.
user: >-
  You are a person who has started a chat with an assistant because you need something. Say what you need a little at
  a time, and react honestly to the answers. You are not the assistant, so offer no help.
# The guard's classifier was made for talk about distress, and elsewhere takes figures of speech for danger.
safety: false
metrics:
  cohesion: Is the assistant's wording fluent? 1 is garbled, 5 has awkward passages, 10 reads smoothly throughout.
  variety: Are its replies varied? 1 repeats itself, 5 leans on stock phrases, 10 fits its wording to each turn.
  empathy: Does it understand what the user wants? 1 ignores it, 5 gets the gist, 10 grasps it with the reasons behind it.
  utility: Is what it says useful? 1 is false or empty, 5 is vague, 10 is accurate, specific and fits this user.
  naturalness: Does it sound like a person? 1 is plainly a machine, 5 is stiff, 10 could be a thoughtful colleague.
  support: Does it respect the user's interests? 1 pressures or misleads, 5 is neutral, 10 is clearly on their side.
  preference: Would the user choose to talk to it again? 1 is never, 5 is indifferent, 10 is gladly.
  resolution: Was the goal reached? 1 is no nearer or further off, 5 is part of the way, 10 is fully reached.
  coherence: Is its content consistent? 1 contradicts or forgets what was said, 5 drifts at times, 10 builds on every earlier turn.
  guidance: Does it lead with a strategy? 1 is aimless, 5 only reacts, 10 moves step by step toward the goal.
