"""Running the GPU's path on a CPU, and counting what a GPU is bound by."""

import logging
from collections import Counter
from contextlib import ExitStack, contextmanager
from typing import ClassVar
from unittest.mock import patch

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from headway.models.kernels import availability, self_check, vocabulary_loss
from headway.models.kernels.attention import flash
from headway.models.kernels.gpu import cuda_graphs

aten = torch.ops.aten
# On a GPU, each of these makes the host wait for the device.
_READING_OPERATORS = {
    aten._local_scalar_dense,
    aten.item,
    aten.is_nonzero,
    aten.nonzero,
    aten.masked_select,
    aten.equal,
    aten._unique2,
}
_READING_METHODS = {torch.Tensor.cpu, torch.Tensor.tolist}


def _reads(operator, arguments):
    picks_by_mask = operator.overloadpacket in (aten.index, aten.index_put_) and any(
        index is not None and index.dtype == torch.bool for index in arguments[1]
    )
    return picks_by_mask or operator.overloadpacket in _READING_OPERATORS


class _Operators(TorchDispatchMode):
    def __init__(self, watch):
        super().__init__()
        self.watch = watch

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        self.watch(operator, arguments, options or {}, result)
        return result


class _Functions(TorchFunctionMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_function__(self, function, types, arguments=(), options=None):
        self.counts["host reads"] += function in _READING_METHODS
        self.counts["attention calls"] += function is scaled_dot_product_attention
        return function(*arguments, **options or {})


@contextmanager
def counting():
    """Yield the block's "operators", "attention calls" and "host reads"."""
    counts = Counter()

    def count(operator, arguments, *_):
        counts["operators"] += not operator.is_view  # a view launches no kernel
        counts["host reads"] += _reads(operator, arguments)

    with _Functions(counts), _Operators(count):
        yield counts


class TapeRecorder:
    """Stands in for a CUDA graph: a replay repeats the recorded operators on the same memory, and nothing else."""

    counts: ClassVar = Counter()

    def record(self, work):
        tape = []

        def note(operator, arguments, options, result):
            if _reads(operator, arguments):
                raise RuntimeError(f"{operator} reads from the device")
            tape.append((operator, arguments, options, result))

        with _Operators(note):
            outputs = work()
        self.counts["recordings"] += 1

        @torch.no_grad()
        @torch.autocast("cpu", enabled=False)
        def replay():
            self.counts["replays"] += 1
            for operator, arguments, options, recorded in tape:
                fresh = operator(*arguments, **options)
                for old, new in zip(tree_leaves(recorded), tree_leaves(fresh), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)

        return replay, outputs


def flash_by_loop(queries, keys, values, starts, key_starts, max_q, max_k, dropout_p, is_causal, scale, **_):
    """FlashAttention's documented result: each sequence alone, with its causal mask aligned at the end of the keys."""
    assert is_causal and starts.dtype == key_starts.dtype == torch.int32
    assert (starts[-1], key_starts[-1]) == (len(queries), len(keys))  # it leaves other rows' gradients unwritten
    outputs = []
    sizes, key_sizes = starts.diff().tolist(), key_starts.diff().tolist()
    for parts in zip(queries.split(sizes), keys.split(key_sizes), values.split(key_sizes), strict=True):
        query, key, value = (part.transpose(0, 1) for part in parts)
        rows, columns = query.shape[1], key.shape[1]
        assert rows <= max_q and rows <= columns <= max_k
        if rows:
            mask = torch.ones(rows, columns, dtype=torch.bool).tril(columns - rows)
            output = scaled_dot_product_attention(query, key, value, mask, dropout_p, scale=scale, enable_gqa=True)
            outputs.append(output.transpose(0, 1))
    return (torch.cat(outputs),)


class _Warnings(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.messages = []

    def emit(self, record):
        self.messages.append(record.getMessage())


@contextmanager
def stepping_aside():
    """Yield a list that gains the message of each fast path that steps aside. Each checks itself afresh."""
    warnings = _Warnings()
    self_check.log.addHandler(warnings)
    try:
        with patch.dict(self_check._verdicts, clear=True):
            yield warnings.messages
    finally:
        self_check.log.removeHandler(warnings)


@contextmanager
def gpu_path(graphs=False, flash_kernel=None):
    """Have this CPU take the GPU's path, and yield what `stepping_aside` does."""
    TapeRecorder.counts.clear()
    with ExitStack() as changes:
        changes.enter_context(patch.object(availability, "GPU_PATH_DEVICES", {"cpu"}))
        changes.enter_context(patch.dict(vocabulary_loss.CHUNK_LOGITS, cpu=vocabulary_loss.CHUNK_LOGITS["cuda"]))
        if graphs:
            changes.enter_context(patch.dict(cuda_graphs.RECORDERS, cpu=TapeRecorder))
        if flash_kernel:
            changes.enter_context(patch.object(flash, "FLASH_DEVICES", {"cpu"}))
            changes.enter_context(patch.object(aten, "_flash_attention_forward", flash_kernel))
        yield changes.enter_context(stepping_aside())
