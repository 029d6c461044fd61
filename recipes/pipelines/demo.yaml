# headway demo
#
# The demo first writes the two files that are named here. A tiny generator from scratch is enough for their few phrases.
goal: Keep a customer who wants to cancel.
prepare:
  source: checkpoints/demo/chats.csv
  outcome: stayed
progression:
  recipe: progression/best
  model.sentiment: null
  wandb.mode: offline
generator:
  model.pretrained: scratch:2x64
  data.batch_size: 8
  optimizer.lr: 0.005
  trainer.max_epochs: 3
  wandb.mode: offline
reinforce:
  env.path: checkpoints/demo/helpdesk.py
  data.max_eval_dialogues: 100
  optimizer.lr: 0.001
  trainer.max_steps: 30
  trainer.val_check_interval: 10
  wandb.mode: offline
trial:
evaluation:
  report: false
