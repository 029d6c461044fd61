# Qwen2.5-7B that plans dialogue acts and then replies.
# accelerate launch -m headway.train planner/qwen2.5-7b-lora
family: planner
model:
  pretrained: Qwen/Qwen2.5-7B-Instruct
  lora:
    rank: 16
    alpha: 32
data:
  path: data/esconv
  batch_size: 8
  batch_tokens: 4096
  context_tokens: 4096
  generated_plans: 256
optimizer:
  lr: 2.0e-4
  weight_decay: 0.0
  schedule: cosine
  warmup: 0.05
trainer:
  max_epochs: 3
early_stopping:
  patience: 1
