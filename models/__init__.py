"""The networks: how they are loaded, trained, sped up, decoded and used as scorers.

This package may import `core` and `datamodules`.
"""
