"""Generating text: token trees, the search for an utterance, and the decoder that advances many searches at once.

This package may import `core`, `datamodules`, `models.architectures`, `models.settings`, `models.kernels` and
`models.loading.packed_layers`.
"""
