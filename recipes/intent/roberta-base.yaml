# RoBERTa-base that tells whether the user agrees to what is asked.
# accelerate launch -m headway.train intent/roberta-base
#
# Section 4.3.1 of the progression paper: the user's side only, and the best validation macro F1 kept.
# It gives no other settings, so these are Headway's.
family: intent
model:
  pretrained: FacebookAI/roberta-base
data:
  path: data/p4g
  batch_size: 8
  batch_tokens: 8192
  context_tokens: 512
optimizer:
  lr: 3.0e-5
  warmup: 0.1
trainer:
  max_epochs: 10
early_stopping:
  patience: 3
