"""Progression models, which give each message a value for how well the dialogue is going so far.

`base` holds the interface, and three families implement it:

- `regressor` is the progression paper's fine-tuned encoder.
- `clusters` is the paper's unsupervised model. It is built from `state_space` and fitted by `cluster_search`.
- `blend` is Headway's linear model. It is built from `blend_features` and `ngrams` and fitted by `blend_fitting`.

A fourth, for Deal or No Deal alone, is `models.negotiation.points`.

`frozen` holds what the last two share, and `curve_metrics` measures the curves of any of them.

This package may import `core`, `datamodules` and the rest of `models`, except `models.scoring`, which imports it.
"""
