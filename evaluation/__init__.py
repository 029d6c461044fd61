"""Measuring models and agents against baselines, and reporting on them.

`progression` measures progression models, `forecast` their forecasts of the outcome, and `dialogue` agents by the
dialogues that they hold. `language` sets a tuned language model against its untuned base. `trial` compares agents by
their outcomes in an environment. `reports` shows the results. `statistics` holds the intervals and tests that they
share, and `overlap` tells whether a model has seen its test data.

This package may import `core`, `datamodules`, `models`, `agents` and `train`.
"""
