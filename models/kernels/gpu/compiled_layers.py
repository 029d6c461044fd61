"""Fusing a layer's norms, activations and LoRA products with `torch.compile`, where that pays."""

import os
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from headway.core.files import cache_folder
from headway.models.kernels.self_check import compute_dtype, passes, require_close

# Weights times tokens. On an H100, compiling a 7B model took 72 s and saved 28% of its training time, so it was paid
# for after 2.8 million tokens.
BREAK_EVEN_WORK = 2.1e16


def keep_compiled_code() -> None:
    """Keep compiled kernels in Headway's cache, unless the user chose a place. PyTorch's is lost at each restart."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    # Importing the compiler sets the variable to its default.
    if os.environ.get("TORCHINDUCTOR_CACHE_DIR") in (None, default_cache_dir()):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_folder("compiled"))


class _CompiledInTraining:
    """Stands in for the `forward` of a stack of layers, which share their compiled code and one verdict on it."""

    def __init__(self) -> None:
        self._works: bool | None = None

    def __call__(
        self, layer: nn.Module, compiled: Callable[..., Tensor], hidden: Tensor, *more: object, **options: object
    ) -> Tensor:
        plain = partial(type(layer).forward, layer)
        if not layer.training:  # Evaluation is too short to pay for a compilation of its own.
            return plain(hidden, *more, **options)
        if self._works is None:
            compiled_call = partial(compiled, hidden, *more, **options)
            plain_call = partial(plain, hidden, *more, **options)
            self._works = passes("torch.compile", partial(_compare, compiled_call, plain_call, hidden))
        return (compiled if self._works else plain)(hidden, *more, **options)


def _compare(compiled: Callable[[], Tensor], plain: Callable[[], Tensor], hidden: Tensor) -> None:
    """Compare what the two add to the residual stream. Compiled dropout draws other masks, so it can only be run."""
    with torch.random.fork_rng([hidden.device] if hidden.is_cuda else []):
        found = compiled()
        expected = plain()
        if torch.equal(expected, plain()):
            require_close(found - hidden, expected - hidden, compute_dtype(hidden))


def compile_if_possible(layers: Sequence[nn.Module]) -> None:
    """Compile the layers for training. If the compiler fails or its result differs, they run as they are."""
    forward = _CompiledInTraining()
    for layer in layers:
        layer.forward = partial(forward, layer, torch.compile(layer.forward, dynamic=True))
