# A scorer over many small clusters, for 400 dialogues or more.
# headway train progression/unsupervised-whitened
#
# Headway's settings for the unsupervised model, from cross-validation on Persuasion For Good. Its many small clusters
# predict better than the paper's 21, but they need 400 dialogues or more, and are too many to read on a map.
extends: progression/unsupervised
model:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
clusters:
  recency: 1
  dimensions: 64
  whiten: true
  k: 300
