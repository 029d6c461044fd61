"""Recipes: their schema (`settings`), reading them (`recipe`), and when two give the same result (`identity`).

`family` defines what an entry of `train.families` holds.

This package may import `core`, the settings modules of `datamodules` and `models`, and `train.families`. It imports
nothing heavy, such as torch, so that a mistyped setting fails at once.
"""
