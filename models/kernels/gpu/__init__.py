"""Launching fewer kernels on a GPU: compiled layers, and CUDA graphs that replay a whole pass.

This package may import the rest of `models.kernels`.
"""
