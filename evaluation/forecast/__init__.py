"""Measuring a progression model's forecasts of the outcome, and its alerts.

`held_out` sets the model's forecasts beside the baselines' on dialogues that none of them saw, and `cross_validation`
does that for a whole corpus. `scores` turns those forecasts into figures, and `measuring` chooses between the two ways.
`verdict` and `tables` put the figures into words.

This package may import `core`, `datamodules`, `models`, `train`, `evaluation.statistics` and `evaluation.reports`.
"""
