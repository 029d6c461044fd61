"""Making dialogues ready for training.

`prepare` runs the steps of `headway prepare`, among them `splits` and `acceptability`, on dialogues that are `packed`.
`showing` words what it understood. `review` writes and reads the sheet on which people correct annotations.

This package may import `headway.core` and the rest of `headway.datamodules`, except `batching` and `families`.
"""
