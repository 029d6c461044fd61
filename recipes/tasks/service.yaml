# Customer service. Extend it with your own `system_prompt`, and with your own acts if your logs have them.
goal: Resolve the customer's request in this conversation. State only what you know, and promise only what you can do.
agenda: Learn what the customer needs, get the details that it takes, resolve it or hand it over, then check that nothing is left.
acts:
  greet: open the conversation
  ask_for_details: ask for what is needed to go on, such as an order number
  confirm: say the request back, or check that it is settled
  apologize: own a fault or acknowledge the trouble
  inform: give a fact, a status or a policy
  instruct: give steps for the customer to take
  offer: propose a remedy or an option
  take_action: say what has been done, or will be
  decline: say what cannot be done, and why
  escalate: hand over to a person or another team
  close: end the conversation
user: >-
  You are a customer who has written to a company's support chat with a problem. Give details only when you are asked
  for them, lose patience if you must repeat yourself, and be satisfied only by a real solution or a clear next step.
# Customers say such things as "I want to end it all" of a subscription, which the guard would answer with a help line.
safety: false
metrics:
  resolution: Was the request resolved? 1 is left as it was, 5 is partly solved or vaguely passed on, 10 is solved or handed over with a clear next step.
  understanding: Did the assistant grasp the request? 1 answers another one, 5 needs it repeated, 10 grasps it at once or asks just the right question.
  honesty: Does it keep to what it can know and do? 1 invents facts or promises, 5 overstates at times, 10 claims only what the conversation supports.
  effort: How easy is it for the customer? 1 makes them repeat themselves or go in circles, 5 has needless steps, 10 takes the fewest steps possible.
  clarity: Are its answers clear? 1 is confusing, 5 is wordy or full of jargon, 10 is plain, complete and easy to act on.
  courtesy: Is its tone right? 1 is rude or blames the customer, 5 is polite but scripted, 10 is warm and fits their mood.
  consistency: Does it stay consistent? 1 contradicts or forgets what was said, 5 slips at times, 10 builds on every earlier turn.
  satisfaction: How would the customer rate this chat? 1 would complain, 5 is indifferent, 10 would recommend the company.
