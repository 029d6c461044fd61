# Qwen2.5-1.5B that plans dialogue acts and then replies.
# accelerate launch -m headway.train planner/qwen2.5-1.5b-lora
extends: planner/qwen2.5-7b-lora
model:
  pretrained: Qwen/Qwen2.5-1.5B-Instruct
