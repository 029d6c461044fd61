import json

import pytest

from headway.datamodules.corpora import deal as corpus
from headway.datamodules.corpus import Corpus
from headway.datamodules.schema import SIDES
from support.commands import headway, refusal
from support.deal import data_row, held_out_row, write_files

ANN, BOB = "1 4 2 1 2 2", "1 0 2 5 2 0"


def both_rows(turns, ann, bob, verdict):
    return [data_row(ANN, BOB, turns, True, ann, verdict), data_row(BOB, ANN, turns, False, bob, verdict)]


def test_a_negotiation_is_one_dialogue_in_one_split_and_scores_only_if_the_shares_add_up(tmp_path):
    agreed = both_rows(["the hats are yours", "fine"], [1, 0, 2], [0, 2, 0], "agree")
    data = [
        agreed[0],
        *both_rows(["all mine", "no"], "no agreement", "no agreement", "agree"),
        *both_rows(["a hat each", "ok"], [1, 1, 2], [0, 2, 0], "disagree"),
        data_row(BOB, ANN, ["hello"], False, [1, 2, 2], "disagree"),
        *both_rows(["hi", "hi there"], "disconnect", "disconnect", "agree"),
        agreed[1],
    ]
    validation = [held_out_row(BOB, ANN, ["a hat each", "ok"], False)]  # Only one of its two sides is listed.
    files = write_files(tmp_path / "files", data, validation, [held_out_row(BOB, ANN, ["hello"], False)])
    headway("prepare", "deal", "--source", files, "--out", tmp_path / "out")
    splits = Corpus(tmp_path / "out").read()
    found = {
        split: [(d.messages[0].content, *d.attributes.values(), d.shares) for d in dialogues]
        for split, dialogues in splits.items()
    }
    assert found == {
        "train": [
            ("the hats are yours", 1, 8, 10, {"assistant": [1, 0, 2], "user": [0, 2, 0]}),
            ("all mine", 0, 0, 0, {"assistant": "no deal", "user": "no deal"}),
            ("hi", 0, 0, 0, {}),
        ],
        "validation": [("a hat each", 0, 0, 0, {"assistant": [1, 1, 2], "user": [0, 2, 0]})],
        "test": [("hello", 0, 0, 0, {"assistant": [1, 2, 2]})],
    }
    (one_sided,) = splits["test"]
    assert one_sided.brief("assistant") == "1 book worth 0, 2 hats worth 5, 2 balls worth 0"
    assert [(message.role, message.content) for message in one_sided.messages] == [
        ("user", "hello"),
        ("assistant", "<selection>"),
    ]


@pytest.mark.parametrize(
    ("data", "test", "cause"),
    [
        ("1 2 3 YOU: hi\n", "", "data.txt, line 2: this is not a row"),
        (
            data_row(ANN, "3 0 2 5 2 0", ["hi"], True, "disconnect", "agree"),
            "",
            "line 2: both sides must have the same",
        ),
        ("", held_out_row(ANN, BOB, ["never said"], True), "test.txt, line 1: data.txt lacks"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, data, test, cause):
    files = write_files(
        tmp_path / "files", [data_row(ANN, BOB, ["hi"], True, "disconnect", "agree"), data], test=[test]
    )
    assert cause in refusal("prepare", "deal", "--source", files, "--out", tmp_path / "out")


def test_in_every_variant_the_item_that_is_asked_for_keeps_its_count_and_values(deal):
    def asked_for(dialogue):
        opening = dialogue.messages[0]
        item = corpus.ITEMS.index(corpus.ITEM_WORD.search(opening.content)[1])
        sides = sorted(SIDES, key=lambda side: side != opening.role)
        return tuple(numbers[item] for side in sides for numbers in corpus.Stakes.of(dialogue.brief(side)))

    for dialogue in Corpus(deal).read()["validation"]:
        variants = corpus.variants(dialogue)
        assert {asked_for(variant) for variant in variants} == {asked_for(dialogue)}
        assert len({variant.messages[0].content for variant in variants}) == 3
        assert [variant.messages[0].role for variant in variants].count("user") == 3


def test_the_real_corpus_has_its_publishers_splits(real_corpora, tmp_path):
    manifest = json.loads(headway("prepare", "deal", "--source", real_corpora / "deal", "--out", tmp_path))
    assert manifest["splits"] == {"train": 5211, "validation": 562, "test": 545}
    splits = Corpus(tmp_path).read()
    pairs = [{frozenset(map(d.brief, SIDES)) for d in dialogues} for dialogues in splits.values()]
    assert len(set.union(*pairs)) == sum(map(len, pairs))
    assert sum(d.attributes["agreed"] for dialogues in splits.values() for d in dialogues) == 4766
