"""Frozen models that read single utterances: a sentence encoder and a sentiment classifier.

This package may import `core`, `datamodules`, `models.kernels` and `models.loading`.
"""
