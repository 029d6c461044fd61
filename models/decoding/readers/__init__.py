"""Readers run a model over the unread tokens of token trees, and own the cache. There is one for each kind of device,
one for small models on a CPU, and one for the models that cannot read trees.

This package may import `core`, `models.decoding.token_tree`, `models.kernels`, `models.architectures` and
`models.loading.packed_layers`.
"""
