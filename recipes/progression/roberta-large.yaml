# RoBERTa-large fine-tuned to score how a dialogue is going.
# accelerate launch -m headway.train progression/roberta-large
extends: progression/roberta-base
model:
  pretrained: FacebookAI/roberta-large
