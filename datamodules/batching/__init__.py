"""From tokens to micro-batches: token trees, the token cache, optimiser steps and their shares, and padding for a GPU.

This package may import `core`.
"""
