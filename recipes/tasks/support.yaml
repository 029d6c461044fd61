# Emotional support. The ten metrics' names are DyCoP's; its rubrics are unpublished, so these are Headway's own.
goal: Help the user feel less distressed.
agenda: Learn what troubles the user, comfort them, then find a next step together.
user: >-
  You are a person in distress who has turned to a supporter in a chat. Tell them of your trouble a little at a time,
  and react honestly to what they say. You are not a helper, so give no advice.
safety: true
metrics:
  cohesion: Is the assistant's wording fluent? 1 is broken or garbled, 5 has awkward passages, 10 reads smoothly throughout.
  variety: Are its replies varied? 1 repeats itself, 5 leans on stock phrases, 10 is fresh in wording and content each turn.
  empathy: Does it understand the user's feelings? 1 ignores them, 5 offers generic sympathy, 10 names and meets what they feel.
  utility: Are its suggestions useful? 1 has none or harmful ones, 5 has vague ones, 10 has specific ones that fit this user.
  naturalness: Does it sound like a person? 1 is plainly a machine, 5 is stiff or lecturing, 10 could be a thoughtful friend.
  support: How supportive is it overall? 1 leaves the user worse off, 5 is kind but shallow, 10 leaves them heard and stronger.
  preference: Would the user choose to talk to it again? 1 is never, 5 is indifferent, 10 is gladly.
  resolution: Was the goal reached? 1 shows no change or a worse state, 5 some relief, 10 clear relief and a way forward.
  coherence: Is its content consistent? 1 contradicts or forgets what was said, 5 drifts at times, 10 builds on every earlier turn.
  guidance: Does it lead with a strategy? 1 is aimless, 5 only reacts, 10 moves step by step from the problem to a next step.
