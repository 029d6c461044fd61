"""Training on bare replies reads a dialogue once, and learns what its separate examples would teach."""

import numpy as np
import pytest

from headway.datamodules.families.planner import PlannerDataModule
from headway.datamodules.settings import PlannerData
from support.chats import SYSTEM, answered, said
from support.commands import write_splits
from support.tiny import tokenizer_for


def predictions(tree):
    """Each label, after the tokens from which it is predicted."""
    assert (tree["depth"] == np.arange(len(tree["tokens"]))).all()  # It has no branch, so any model can read it.
    sources = zip(tree["label_source"], tree["label"], strict=True)
    return [[*tree["tokens"][: source + 1], label] for source, label in sources]


@pytest.mark.parametrize("architecture", ["qwen2", "smollm2", "llama"])
@pytest.mark.parametrize("settings", [{}, {"batch_tokens": 40}, {"token_tree": False}])
def test_a_dialogue_costs_no_more_tokens_than_it_has(tmp_path, architecture, settings):
    messages = [SYSTEM]
    for number in range(6):
        messages += [said(f"Where is parcel {number}?"), answered(f"It comes in {number} days.")]
    path = str(write_splits(tmp_path, [{"messages": messages}]))
    tokenizer = tokenizer_for(architecture)
    data = PlannerDataModule(PlannerData(path=path, plans=False, context_tokens=2000, **settings), tokenizer, 2048)
    data.setup()
    (segment,) = data.all_segments("train")
    assert len(segment) < len(tokenizer.apply_chat_template(messages)["input_ids"])

    examples = data.render(data.dialogues["train"][0])
    separate = [[*e.prompt, *e.target[: end + 1]] for e in examples for end in range(len(e.target))]
    assert sorted(predictions(segment.arrays)) == sorted(separate)
