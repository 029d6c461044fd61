"""Trials, in which systems meet the same scenarios and random numbers and are compared by their outcomes.

- `settings` says what a trial is asked to do, and `systems` reads the systems' names.
- `measuring` chooses the user and the outcome model. From logs alone, they come from `halves`.
- `records` reads what a system was optimised against, and `honesty` says whether the trial's models are held out.
- `run` plays the dialogues, and `store` keeps them.
- `figures` computes the intervals and the tests, and `presenting` words them for the terminal and the report.

This package may import `core`, `datamodules`, `models`, `agents`, `train`, `evaluation.reports` and
`evaluation.statistics`.
"""
