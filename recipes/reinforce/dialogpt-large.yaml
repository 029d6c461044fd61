# Online training of DialoGPT-large for a forecast outcome.
# accelerate launch -m headway.train reinforce/dialogpt-large
#
# Trains every weight of the generator, for a forecast of the outcome. Name the forecast's model with --env.progression.
family: reinforce
model:
  pretrained: checkpoints/generator/dialogpt-large
env:
  path: data/p4g
data:
  batch_size: 16
  batch_tokens: 4096
  max_eval_dialogues: 400
optimizer:
  lr: 1.0e-5
  weight_decay: 0.0
  warmup: 0.03
trainer:
  max_epochs: -1
  max_steps: 300
  val_check_interval: 25
