"""Handing a trained model to others: its card (`model_card`), a folder of its own (`export`), and the Hub (`hub`).

This package may import `core`, `datamodules`, `models`, `train.config` and `train.families`.
"""
