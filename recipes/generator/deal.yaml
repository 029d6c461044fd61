# A tiny generator for Deal or No Deal, trained from scratch.
# headway train generator/deal
#
# A transformer of 0.8 million weights, trained from scratch on Deal or No Deal. The corpus gives each negotiation six
# times, with the items in each order.
family: generator
model:
  pretrained: scratch:3x128
data:
  path: data/deal
  batch_size: 12
  batch_tokens: 4096
  context_tokens: 512
  endings: true
optimizer:
  name: muon
  lr: 5.0e-3
  weight_decay: 0.1
  warmup: 0.03
trainer:
  max_epochs: 1
