"""Reading single utterances.

`embedding`, `sentiment` and `names` run frozen models, the first two through `utterances`. `ngrams` and `quantities`
need no model: they count a message's words, and read its numbers.

This package may import `core`, `datamodules`, `models.kernels` and `models.loading`.
"""
