# SmolLM2-135M that plans dialogue acts and then replies, on a CPU.
# headway train planner/small
extends: planner/qwen2.5-7b-lora
model:
  pretrained: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  batch_size: 2
  batch_tokens: 1536
  context_tokens: 2048
  max_eval_dialogues: 24
  generated_plans: 96
  plan_tokens: 64
optimizer:
  lr: 1.0e-3
trainer:
  max_epochs: 1
