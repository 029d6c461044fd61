# RoBERTa-large adapted to dialogue text, as in the progression paper.
# accelerate launch -m headway.train adapt/roberta-large
#
# Masked-LM adaptation to dialogue; progression/roberta-large-adapted starts from this run.
# The paper does not print its settings for this stage, so these are Headway's.
family: adapt
model:
  pretrained: FacebookAI/roberta-large
data:
  path: data/books
  batch_size: 16
  batch_tokens: 8192
  context_tokens: 512
optimizer:
  lr: 3.0e-5
  warmup: 0.06
trainer:
  max_epochs: 3
