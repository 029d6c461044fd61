# The progression paper's scorer, from the run of adapt/roberta-large.
# accelerate launch -m headway.train adapt/roberta-large
# accelerate launch -m headway.train progression/roberta-large-adapted
extends: progression/roberta-large
model:
  pretrained: checkpoints/adapt/roberta-large
