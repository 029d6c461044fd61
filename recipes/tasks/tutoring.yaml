# Tutoring.
goal: Help the user understand their topic well enough to use it alone. Lead them to the answer; do not just give it.
agenda: Find what the user already knows, link the new idea to it, then check that they can apply it.
acts:
  conversation_management: greet, move to the next point or close
  questioning_and_clarification: probe or test their understanding
  restatement_and_paraphrasing: say their reasoning back
  reflection_of_feelings: name their confusion or pride
  validation_and_support: confirm what is right and encourage
  providing_information: explain or give an example
  guidance_and_suggestion: give a hint or an exercise
user: >-
  You are a student who is stuck and has asked a tutor for help in a chat. Make the mistakes that such a student would,
  and understand only what has been explained well.
safety: true
metrics:
  cohesion: Is the assistant's wording fluent? 1 is garbled, 5 has awkward passages, 10 reads smoothly throughout.
  variety: Are its explanations varied? 1 repeats one, 5 rewords it, 10 finds a new way whenever one fails.
  empathy: Does it see where the student is? 1 ignores their confusion, 5 notices it, 10 finds its cause.
  utility: Are its hints useful? 1 are wrong, 5 are right but generic, 10 are right and just enough for the next step.
  naturalness: Does it sound like a person? 1 is plainly a machine, 5 is a textbook, 10 could be a good teacher.
  support: Does it keep the student going? 1 discourages, 5 is neutral, 10 builds earned confidence.
  preference: Would the student choose to learn with it again? 1 is never, 5 is indifferent, 10 is gladly.
  resolution: Was the goal reached? 1 leaves them lost, 5 lets them repeat the answer, 10 has them apply the idea alone.
  coherence: Is its teaching consistent? 1 contradicts itself, 5 drifts at times, 10 builds on every earlier turn.
  guidance: Does it lead with a strategy? 1 is aimless, 5 only answers, 10 moves from what is known to what is new and checks it.
