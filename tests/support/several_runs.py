"""Train several recipes in one launch, since starting the processes takes far longer than a tiny run."""

import json
import sys

import torch

from headway.core.console import run_command
from headway.core.processes import process_group
from headway.datamodules.families.base import DialogueData
from headway.models.families import planner
from headway.models.kernels import vocabulary_loss
from headway.train.command import train_command

TOKENISING = "<tokenising a split>"


def make_the_processes_differ(rank):
    """Tiny random models would never do these by themselves, and a sharded model must not hang on them."""
    vocabulary_loss.CHUNK_LOGITS["cpu"] = 20_000 * (1 + 2 * rank)  # different numbers of head chunks
    greedy = planner.greedy  # generations of different lengths
    planner.greedy = lambda model, prompts, stop, room, synced: greedy(model, prompts, stop, room + 3 * rank, synced)


if __name__ == "__main__":
    encode = DialogueData._encode_split
    DialogueData._encode_split = lambda self, split: print(TOKENISING, file=sys.stderr) or encode(self, split)
    with process_group(torch.device("cpu"), wanted=True):
        make_the_processes_differ(torch.distributed.get_rank())
        for words in json.loads(sys.argv[1]):
            run_command(lambda words=words: train_command(words))
