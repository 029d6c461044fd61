# DyCoP's baseline on ServeForEmo: Qwen2.5-7B with bare replies.
# accelerate launch -m headway.train planner/plain-serveforemo
extends: planner/plain-esconv
data:
  path: data/serveforemo
