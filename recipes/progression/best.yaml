# A quick forecast of the outcome over frozen encoders; start here.
# headway train progression/best
#
# Headway's own: a linear model over hashed words, numbers, and what two frozen encoders read in each message.
family: blend
model:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
  sentiment: distilbert/distilbert-base-uncased-finetuned-sst-2-english
data:
  path: data/p4g
