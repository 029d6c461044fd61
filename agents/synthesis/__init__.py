"""Making training data with chat models: simulating, annotating and cleaning dialogues, in jobs that resume.

This package may import `core`, `datamodules`, `models` and the rest of `agents`.
"""
