# headway demo
#
# The sample is a tenth of a real corpus, so the recipes get more and smaller steps.
prepare: sample
progression:
  recipe: progression/best
  wandb.mode: offline
generator:
  data.batch_size: 2
  trainer.max_epochs: 2
  wandb.mode: offline
planner:
  data: {batch_size: 1, generated_plans: 12}
  wandb.mode: offline
evaluation:
  report: false
