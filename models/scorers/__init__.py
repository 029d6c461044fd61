"""Progression models, which give each message a value for how well the dialogue is going so far.

`base` holds the interface, and four families implement it:

- `regressor` is the progression paper's fine-tuned encoder.
- `clusters` is the paper's unsupervised model. It is built from `state_space` and fitted by `cluster_search`.
- `blend` is Headway's linear model. It is built from `blend_features` and fitted by `blend_fitting`.
- `models.negotiation.points` is for Deal or No Deal alone.

`frozen` holds what the families other than `regressor` share. For any of them, `curve_metrics` measures the curves, and
`reasons` says why a forecast moved.

This package may import `core`, `datamodules` and the rest of `models`, except `models.scoring`, which imports it.
"""
