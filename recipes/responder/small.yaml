# headway train responder/small
extends: planner/small
data:
  plans: false
  batch_tokens: 2048  # A dialogue that fits the context is then read once.
