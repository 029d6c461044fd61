# A tiny generator for any corpus, trained from scratch.
# headway train generator/tiny
#
# A transformer of about a million weights, trained from scratch in a minute or two. Its language is poor, but it is quick
# enough to try rollouts, online training and trials on a laptop. The corpus's dialogues must be whole.
extends: generator/deal
data:
  path: data/p4g
  batch_size: 4
  context_tokens: 768
trainer:
  max_epochs: 4
