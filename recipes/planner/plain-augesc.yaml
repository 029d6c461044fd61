# DyCoP's baseline on AugESC: Qwen2.5-7B with bare replies.
# accelerate launch -m headway.train planner/plain-augesc
extends: planner/plain-esconv
data:
  path: data/augesc
