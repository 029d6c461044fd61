# headway train preference/small
extends: preference/dialogpt-large
model:
  pretrained: checkpoints/generator/small
