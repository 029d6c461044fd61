# SmolLM2-135M that replies as your logs do, on a CPU.
# headway train responder/small
extends: planner/small
data:
  plans: false
