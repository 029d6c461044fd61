"""One optimiser step's work, how it is shared among processes, and packing items into batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from headway.datamodules.batching.segments import Segment

T = TypeVar("T")
Tensors = dict[str, Tensor]
INFERENCE_TOKENS = {"cpu": 1024, "cuda": 32768}  # In one forward pass of an encoder.
CPU_PADDING_TOKENS = 40  # On a CPU, more padding than this costs more than another pass.


@dataclass
class MicroBatch:
    """The inputs of one forward pass.

    Attributes:
        filler: Whether it counts for nothing, and only keeps this process in step with the others.
    """

    tensors: Tensors
    filler: bool = False


@dataclass
class Step:
    """This process's share of an optimiser step. `labels` and `tokens` count the whole step's, over all processes."""

    batches: list[MicroBatch]
    labels: int
    tokens: int


def balance(segments: Sequence[Segment], processes: int) -> list[list[Segment]]:
    """Give each segment, longest first, to the process with the fewest tokens so far."""
    shares: list[list[Segment]] = [[] for _ in range(processes)]
    loads = [0] * processes
    for segment in sorted(segments, key=len, reverse=True):
        lightest = loads.index(min(loads))
        shares[lightest].append(segment)
        loads[lightest] += len(segment)
    return shares


def pack(items: Iterable[T], fits: Callable[[list[T]], bool]) -> list[list[T]]:
    """Group items in order, starting a new group whenever the next would not fit."""
    groups: list[list[T]] = []
    for item in items:
        if groups and fits([*groups[-1], item]):
            groups[-1].append(item)
        else:
            groups.append([item])
    return groups


def padded(rows: Sequence[Sequence[int] | np.ndarray], pad_token: int) -> tuple[np.ndarray, np.ndarray]:
    """Pad rows on the right. Return their tokens, and a mask that is true at the real ones, both [row, token]."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    tokens = np.full(mask.shape, pad_token)
    tokens[mask] = np.concatenate(rows)
    return tokens, mask


def pack_rows(rows: Sequence[Sequence[int]], pad: int, device: torch.device) -> Iterator[tuple[list[int], Tensors]]:
    """For inference, yield padded batches of rows of like length, each as the rows' indices and a model's inputs."""

    def fits(group: list[int]) -> bool:
        size = len(group) * len(rows[group[0]])
        if size > INFERENCE_TOKENS[device.type]:
            return False
        return device.type != "cpu" or size - sum(len(rows[index]) for index in group) <= CPU_PADDING_TOKENS

    longest_first = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    for batch in pack(longest_first, fits):
        tokens, mask = map(torch.from_numpy, padded([rows[index] for index in batch], pad))
        yield batch, {"input_ids": tokens.to(device), "attention_mask": mask.long().to(device)}
