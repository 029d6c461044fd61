# distilroberta adapted to dialogue text, on a CPU.
# headway train adapt/small
extends: adapt/roberta-base
model:
  pretrained: distilbert/distilroberta-base
data:
  batch_size: 4
  batch_tokens: 1024
  context_tokens: 256
trainer:
  max_epochs: 1
