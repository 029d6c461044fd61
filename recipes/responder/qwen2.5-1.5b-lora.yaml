# Qwen2.5-1.5B that replies as your logs do.
# accelerate launch -m headway.train responder/qwen2.5-1.5b-lora
extends: responder/qwen2.5-7b-lora
model:
  pretrained: Qwen/Qwen2.5-1.5B-Instruct
