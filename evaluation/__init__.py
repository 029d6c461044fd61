"""Measuring models and agents against baselines, and reporting on them.

`progression` measures progression models, `dialogue` measures agents by the dialogues that they hold, `trial`
by their outcomes in an environment, and `reports` shows the results. `statistics` holds the confidence intervals and
tests that they share.

This package may import `core`, `datamodules`, `models`, `agents` and `train`.
"""
