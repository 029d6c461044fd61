"""One Lightning data module for each training family, and what they share.

This package may import `core` and the rest of `datamodules`.
"""
