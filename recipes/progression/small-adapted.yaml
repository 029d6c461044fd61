# progression/small, starting from the run of adapt/small.
# headway train adapt/small
# headway train progression/small-adapted
extends: progression/small
model:
  pretrained: checkpoints/adapt/small
