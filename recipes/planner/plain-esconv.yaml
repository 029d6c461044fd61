# DyCoP's baseline on ESConv: Qwen2.5-7B with bare replies.
# accelerate launch -m headway.train planner/plain-esconv
#
# A baseline of DyCoP's table 1: bare replies, with no plan or memory.
extends: planner/qwen2.5-7b-lora
data:
  plans: false
  goal: Help the user feel less distressed.
