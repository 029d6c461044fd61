"""Settings in which a dialogue is played out against a simulated partner.

This package may import `core`, `datamodules`, `models` and the rest of `agents`.
"""
