# Online training of a small generator or chat model, on a CPU.
# headway train reinforce/small
#
# The start may be any small generator or chat model. A corpus as the environment needs --env.progression.
family: reinforce
model:
  pretrained: checkpoints/generator/small
env:
  path: data/p4g
data:
  batch_size: 8
  batch_tokens: 2048
  max_eval_dialogues: 200
optimizer:
  lr: 1.0e-4
  weight_decay: 0.0
  warmup: 0.03
trainer:
  max_epochs: -1
  max_steps: 100
  val_check_interval: 20
