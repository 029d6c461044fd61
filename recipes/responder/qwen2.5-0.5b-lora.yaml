# Qwen2.5-0.5B that replies as your logs do.
# accelerate launch -m headway.train responder/qwen2.5-0.5b-lora
extends: responder/qwen2.5-7b-lora
model:
  pretrained: Qwen/Qwen2.5-0.5B-Instruct
