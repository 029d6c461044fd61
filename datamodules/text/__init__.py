"""Dialogues as the text that a model reads: prompts, their rendering into tokens, and sentence boundaries.

Training and inference both build their inputs here, so that a model is asked exactly as it was trained. This package
may import `headway.core`, `headway.datamodules.schema` and `headway.datamodules.batching.tree`.
"""
