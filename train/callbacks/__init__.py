"""What happens around the optimiser's steps: saving checkpoints, choosing the best weights, and reporting progress.

Lightning stores a callback's state in each checkpoint under the name of its class. The names `Progress` and
`Selection`, and the keys of their `state_dict`, are therefore part of the checkpoint format.

This package may import `core`, `datamodules`, `models`, `train.config`, `train.distributed` and `train.runs`.
"""
