# distilroberta that tells whether the user agrees, on a CPU.
# headway train intent/small
extends: intent/roberta-base
model:
  pretrained: distilbert/distilroberta-base
data:
  batch_tokens: 512
  context_tokens: 160
optimizer:
  lr: 5.0e-5
trainer:
  max_epochs: 3
