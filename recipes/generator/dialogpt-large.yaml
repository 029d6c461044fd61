# DialoGPT-large that speaks for both sides, for rollouts.
# accelerate launch -m headway.train generator/dialogpt-large
#
# From section 4.3.1 of the progression paper: AdamW at 5e-5, 6 epochs, early stopping on perplexity.
family: generator
model:
  pretrained: microsoft/DialoGPT-large
data:
  path: data/p4g
  batch_size: 4
  batch_tokens: 4096
  context_tokens: 896
optimizer:
  lr: 5.0e-5
trainer:
  max_epochs: 6
early_stopping:
  patience: 2
