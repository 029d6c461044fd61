"""Measuring progression models.

`evaluate` measures one model and `comparison` several. Both use `scores` for the metrics and `baselines` for the
models to beat, and `summary` holds what a reader is told. `ratings` and `manual_metrics` compare curves with people's
ratings, and `state_map` lays out the map of dialogue states.

This package may import `core`, `datamodules`, `models`, `train`, `evaluation.forecast`, `evaluation.statistics` and
`evaluation.reports`.
"""
