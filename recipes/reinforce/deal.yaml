# Online training of the tiny generator for points in Deal or No Deal.
# headway train reinforce/deal
#
# Trains the small generator of Deal or No Deal for points, by the game's rule.
extends: reinforce/small
model:
  pretrained: checkpoints/generator/deal
env:
  path: deal
data:
  batch_size: 16
  batch_tokens: 4096
  max_eval_dialogues: 800
method:
  kl_weight: 0.06
optimizer:
  lr: 3.0e-4
trainer:
  max_steps: 300
  val_check_interval: 50
