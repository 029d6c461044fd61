"""Attention over token trees: the hook into transformers, a tree's mask, and the kernels of each device.

This package may import the rest of `models.kernels`, and `models.architectures`.
"""
