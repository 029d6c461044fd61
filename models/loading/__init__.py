"""Finding a model, loading it, and fitting it out for training or for inference.

This package may import `core`, `models.architectures`, `models.settings` and `models.kernels`.
"""
