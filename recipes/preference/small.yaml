# DPO that teaches the small generator the chosen replies, on a CPU.
# headway train preference/small
extends: preference/dialogpt-large
model:
  pretrained: checkpoints/generator/small
