# distilroberta fine-tuned to score how a dialogue is going, on a CPU.
# headway train progression/small
extends: progression/roberta-base
model:
  pretrained: distilbert/distilroberta-base
data:
  batch_size: 8
  batch_tokens: 512
optimizer:
  warmup: 0.1
trainer:
  max_epochs: 3
early_stopping:
  patience: 2
