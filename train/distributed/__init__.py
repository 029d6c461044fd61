"""Training on one process or many: what `accelerate launch` asked for, and the Lightning strategy that carries it out.

`launch` reads the request, with `accelerate_options` and `deepspeed_config`. `strategies` turns it into a strategy:
one of its own two, `fsdp` or `zero`. Each of them offers the access to weights that `weight_access` defines.

This package may import `core`, `datamodules`, `models` and `train.config`.
"""
