# RoBERTa-base adapted to dialogue text by masked language modelling.
# accelerate launch -m headway.train adapt/roberta-base
extends: adapt/roberta-large
model:
  pretrained: FacebookAI/roberta-base
optimizer:
  lr: 5.0e-5
