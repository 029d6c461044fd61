# DyCoP's baseline on ExTES: Qwen2.5-7B with bare replies.
# accelerate launch -m headway.train planner/plain-extes
extends: planner/plain-esconv
data:
  path: data/extes
