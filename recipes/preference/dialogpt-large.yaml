# DPO that teaches DialoGPT-large the replies that rollouts chose.
# accelerate launch -m headway.train preference/dialogpt-large
#
# Teaches a generator the choices that rollouts made in self-play. docs/methods/preference.md shows how to make data/pairs.
family: preference
model:
  pretrained: checkpoints/generator/dialogpt-large
  dropout: 0
  lora:
    rank: 16
    alpha: 32
data:
  path: data/pairs
  batch_size: 4
  context_tokens: 896
optimizer:
  lr: 2.0e-4
  weight_decay: 0.0
  warmup: 0.1
trainer:
  max_epochs: 1
