import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from headway.datamodules.batching.segments import Segment
from headway.datamodules.batching.steps import balance
from headway.datamodules.batching.tree import Example, build_tree, group_examples, join_trees

# 1 and 256 differ only in the order of their bytes.
tokens = st.lists(st.sampled_from([0, 1, 256, 70000]), min_size=1, max_size=6)
examples = st.lists(st.builds(Example, tokens, tokens, st.integers(0, 2)), min_size=1, max_size=8)
seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def contexts(row):
    """Each label with its task and with the tokens that its source can see."""
    for source, label, task in zip(row["label_source"], row["label"], row["label_task"], strict=True):
        visible = [key for key in range(source + 1) if source < row["subtree_end"][key]]
        assert row["depth"][visible].tolist() == list(range(len(visible)))
        yield row["tokens"][visible].tolist(), label, task


def expected(examples):
    return sorted(([*e.prompt, *e.target[:i]], label, e.task) for e in examples for i, label in enumerate(e.target))


@seeded
@given(examples, st.integers(-1, 30))
def test_every_label_sees_exactly_its_own_example(examples, budget):
    groups = list(group_examples(examples, budget))
    trees = [build_tree(group) for group in groups]
    assert sorted(contexts(join_trees(trees))) == expected(examples)
    assert all(len(group) == 1 or len(tree["tokens"]) <= budget for group, tree in zip(groups, trees, strict=True))


@seeded
@given(examples)
def test_a_shared_prefix_appears_once(examples):
    prefixes = {tuple(e.inputs[: i + 1]) for e in examples for i in range(len(e.inputs))}
    assert len(build_tree(examples)["tokens"]) == len(prefixes)


@seeded
@given(st.lists(st.integers(1, 500), min_size=1, max_size=30), st.integers(1, 8))
def test_processes_get_every_piece_once_and_similar_loads(lengths, processes):
    segments = [Segment(index, 1, {"tokens": np.zeros(length)}) for index, length in enumerate(lengths)]
    shares = balance(segments, processes)
    loads = [sum(map(len, share)) for share in shares]
    assert sorted(segment.dialogue for share in shares for segment in share) == list(range(len(lengths)))
    assert max(loads) - min(loads) <= max(lengths)
