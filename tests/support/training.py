"""A family's module and data on a tiny model, without a trainer."""

from types import SimpleNamespace

import torch

from headway.train.assembly import assemble
from headway.train.config.recipe import load_recipe


def build(arguments, family, architecture, *more, **options):
    name, *overrides = arguments(family, "unused", "--data.max_dialogues=13", *more, architecture=architecture)
    module, data = assemble(load_recipe(name, overrides))
    module._trainer = SimpleNamespace(datamodule=data)
    module.load_network(**options)
    if module.settings.lora:  # a fresh adapter's A has no gradient
        for parameter in module.trainable().values():
            torch.nn.init.normal_(parameter, std=0.05)
    return module, data


def draw_as_torch_does(shape, rate):
    """Take the place of `draw_kept`, so that a fast path drops the very values that stock layers do."""
    return torch.empty(tuple(shape), dtype=torch.uint8).bernoulli_(1 - rate)
