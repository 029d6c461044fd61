# RoBERTa-base fine-tuned to score how a dialogue is going.
# accelerate launch -m headway.train progression/roberta-base
#
# From section 4.2.1 of the progression paper: AdamW at 3e-5, at most 30 epochs, the lowest validation loss kept.
# The paper does not give the batch size, schedule or patience.
family: progression
model:
  pretrained: FacebookAI/roberta-base
data:
  path: data/p4g
  batch_size: 16
  batch_tokens: 8192
  context_tokens: 512
optimizer:
  lr: 3.0e-5
trainer:
  max_epochs: 30
early_stopping:
  patience: 5
