# Online training of Qwen2.5-7B's adapter for an outcome.
# accelerate launch -m headway.train reinforce/qwen2.5-7b-lora
#
# Trains the planner's adapter further. A plain chat model as the start gets a new adapter of rank 16.
extends: reinforce/dialogpt-large
model:
  pretrained: checkpoints/planner/qwen2.5-7b-lora
  activation_checkpointing: true
env:
  path: data/esconv
data:
  max_eval_dialogues: 200
optimizer:
  lr: 2.0e-5
trainer:
  max_steps: 200
