"""Frozen models that read single utterances: a sentence encoder, a sentiment classifier and a finder of names.

This package may import `core`, `datamodules`, `models.kernels` and `models.loading`.
"""
