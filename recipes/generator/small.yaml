# distilgpt2 that speaks for both sides, on a CPU.
# headway train generator/small
extends: generator/dialogpt-large
model:
  pretrained: distilbert/distilgpt2
data:
  batch_tokens: 1024
optimizer:
  lr: 2.0e-4
  warmup: 0.05
trainer:
  max_epochs: 1
