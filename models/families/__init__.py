"""One Lightning module for each training family, and what they share.

This package may import `core`, `datamodules` and the rest of `models`, apart from the scorers.
"""
