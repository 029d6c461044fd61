"""Handing a trained model to others: its card (`model_card`), a folder of its own (`export`), and the Hub (`hub`).

`personal_details` tracks whether a model may have learned any, which its card says and a push must confirm.

This package may import `core`, `datamodules`, `models`, `train.config` and `train.families`.
"""
