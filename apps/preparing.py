"""Preparing a corpus with the models' fast paths, which `datamodules` may not import."""

from functools import partial
from typing import Any

from headway.datamodules.prepare import prepare


def _speed_up(network: Any) -> None:
    from headway.models.inference import prepare_for_inference  # most corpora need no model, and so no torch

    prepare_for_inference(network)


prepare_quickly = partial(prepare, speed_up=_speed_up)
