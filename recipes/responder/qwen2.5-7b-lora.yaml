# Qwen2.5-7B that replies as your logs do.
# accelerate launch -m headway.train responder/qwen2.5-7b-lora
extends: planner/qwen2.5-7b-lora
data:
  plans: false
