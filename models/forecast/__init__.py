"""Turning any progression model's output into a forecast of the outcome, with alerts and reasons.

It imports from `datamodules`, `loading` and `encoders`, and nothing that needs PyTorch. The scorers import it.
"""
