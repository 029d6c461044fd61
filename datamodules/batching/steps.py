"""One optimiser step's work, and how it is shared among processes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from headway.datamodules.batching.segments import Segment

T = TypeVar("T")
INFERENCE_TOKENS = {"cpu": 1024, "cuda": 32768}  # in one pass
CPU_PADDING_TOKENS = 40  # more padding than this costs more than another pass


@dataclass
class MicroBatch:
    """One forward pass."""

    tensors: dict[str, Tensor]
    filler: bool = False  # counts for nothing; it only keeps this process in step with the others


@dataclass
class Step:
    """This process's share of a step, with the counts of the whole step."""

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


def pack_rows(
    rows: Sequence[Sequence[int]], pad: int, device: torch.device
) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
    """For inference, yield padded batches of rows of like length, each as the rows' indices and a model's inputs."""

    def fits(group: list[int]) -> bool:
        size = len(group) * len(rows[group[0]])
        padding = size - sum(len(rows[index]) for index in group) if device.type == "cpu" else 0
        return size <= INFERENCE_TOKENS[device.type] and padding <= CPU_PADDING_TOKENS

    for batch in pack(sorted(range(len(rows)), key=lambda index: -len(rows[index])), fits):
        width = len(rows[batch[0]])
        tokens = torch.tensor([[*rows[index], *[pad] * (width - len(rows[index]))] for index in batch])
        mask = torch.arange(width) < torch.tensor([[len(rows[index])] for index in batch])
        yield batch, {"input_ids": tokens.to(device), "attention_mask": mask.long().to(device)}
