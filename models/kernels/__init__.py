"""Faster ways to compute what stock layers compute, on a CPU and on a GPU.

Each has a test that it equals the stock layers. This package may import `core` and `models.architectures`.
"""
