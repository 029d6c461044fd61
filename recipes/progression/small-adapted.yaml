# headway train adapt/small
# headway train progression/small-adapted
extends: progression/small
model:
  pretrained: checkpoints/adapt/small
