"""Making dialogues ready for training.

`prepare` runs the steps of `headway prepare` on dialogues that are `packed`: it drops `repeats`, makes the `splits` and
computes `acceptability`. `showing` words what it understood, and `outcome` describes what a forecast is of.
`review` writes and reads the sheet on which people correct annotations.

This package may import `headway.core` and the rest of `headway.datamodules`, except `batching` and `families`.
"""
