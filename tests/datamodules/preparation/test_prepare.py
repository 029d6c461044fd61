import hashlib
import json
import os
import re
import statistics

import pytest
import transformers

from headway.core.errors import HeadwayError
from headway.datamodules.corpora import p4g, strategies
from headway.datamodules.corpora.source import PAPER_SENTIMENT_MODEL as PAPER_MODEL
from headway.datamodules.reading.download import Remote, download
from headway.models.encoders.sentiment import Sentiment, class_values
from support.commands import ROOT, chat, free_port, headway, read_jsonl, refusal, write_jsonl
from support.servers import serving


def prepare(corpus, source, out, *more):
    headway("prepare", corpus, *(["--source", source] if source else []), "--out", out, *more)
    splits = {split: read_jsonl(out / f"{split}.jsonl") for split in ("train", "validation", "test")}
    return json.loads((out / "manifest.json").read_text()), splits


def by_id(splits):
    return {dialogue["id"]: dialogue for dialogues in splits.values() for dialogue in dialogues}


def test_the_sample_is_labelled_as_model_written_and_splits_by_its_seed(tmp_path, capsys):
    manifest, splits = prepare("sample", None, tmp_path / "a")
    assert "model-written" in manifest["source"] and "Licence: Apache-2.0" in capsys.readouterr().err
    assert manifest["with_outcome"] == manifest["with_plans"] == len(by_id(splits)) == 80
    assert prepare("sample", None, tmp_path / "b")[1] == splits
    assert (
        by_id({"": prepare("sample", None, tmp_path / "c", "--seed", 1)[1]["test"]}).keys()
        != by_id({"": splits["test"]}).keys()
    )
    assert "not empty" in refusal("prepare", "sample", "--out", tmp_path / "a")


def test_own_dialogues_lose_only_duplicates_and_are_standardised_on_training(tmp_path):
    records = [chat(f"text {i}", id=str(i), attributes={"sold": i % 3, "age": 20 + i}) for i in range(20)]
    source = write_jsonl(tmp_path / "own.jsonl", records + records[:4])
    manifest, splits = prepare("dialogues", source, tmp_path / "out", "--outcome", "sold")
    assert manifest["counts"] == {"in the source": 24, "without duplicates": 20}
    assert list(manifest["acceptability"]["terms"]) == ["sold"]
    scores = [dialogue["acceptability"] for dialogue in splits["train"]]
    assert (statistics.mean(scores), statistics.pstdev(scores)) == pytest.approx((0, 1))
    assert by_id(splits)["4"]["attributes"] == {"sold": 1, "age": 24}


def test_a_failure_leaves_no_folder(tmp_path):
    source = write_jsonl(tmp_path / "own.jsonl", [chat("a"), chat("b")])
    assert "need at least three" in refusal("prepare", "dialogues", "--source", source, "--out", tmp_path / "out")
    assert "Did you mean 'esconv'" in refusal("prepare", "escnv", "--out", tmp_path / "out")
    assert list(tmp_path.iterdir()) == [source]


def test_esconv_reads_alike_in_all_three_spellings(tmp_path):
    def conversations(seeker, supporter, question, flat):
        def said(speaker, text, **label):
            return {
                "speaker": speaker,
                **({"text": text, **label} if flat else {"content": f"{text}\n", "annotation": label}),
            }

        scores = [
            {"initial_emotion_intensity": "5"} | ({"final_emotion_intensity": str(i % 4 + 1)} if i else {})
            for i in range(9)
        ]
        dialogs = [[said(seeker, f"Day {i}."), said(supporter, "Why?", strategy=question)] for i in range(9)]
        return [{"survey_score": {"seeker": s}, "dialog": d} for s, d in zip(scores, dialogs, strict=True)]

    (tmp_path / "ESConv.json").write_text(json.dumps(conversations("seeker", "supporter", "Question", False)))
    (tmp_path / "FailedESConv.json").write_text(json.dumps(conversations("speaker", "listener", "Questions", False)))
    write_jsonl(tmp_path / "train.txt", conversations("usr", "sys", "Question", True))
    for name in ("ESConv.json", "FailedESConv.json", "train.txt"):
        dialogues = by_id(prepare("esconv", tmp_path / name, tmp_path / f"out-{name}")[1])
        unscored, scored = (dialogues[f"{name.split('.')[0].lower()}-{number}"] for number in (1, 2))
        assert [(m["role"], m["content"]) for m in scored["messages"]] == [("user", "Day 1."), ("assistant", "Why?")]
        assert scored["messages"][1]["plan"]["acts"][0]["act"] == "questioning_and_clarification"
        assert scored["attributes"]["intensity_drop"] == 3 and "acceptability" not in unscored
    write_jsonl(tmp_path / "train.txt", conversations("usr", "sys", "Hypnosis", True))
    assert "train.txt, line 1: unknown strategy 'Hypnosis'" in refusal(
        "prepare", "esconv", "--source", tmp_path / "train.txt", "--out", tmp_path / "x"
    )


def test_the_docs_give_the_whole_strategy_mapping():
    rows = re.findall(r"^\| `(\w+_\w+)` \|(.*)\|(.*)\|$", (ROOT / "docs/data/corpora.md").read_text(), re.MULTILINE)
    for column, mapping in ((1, strategies.ESCONV), (2, strategies.P4G)):
        documented = {row[0]: row[column].strip().split(", ") for row in rows if row[column].strip()}
        marked = {
            act: [label + "†" * (label in strategies.APPROXIMATE) for label in labels]
            for act, labels in mapping.items()
        }
        assert documented == marked


@pytest.mark.parametrize("quotes", ["“”", '""', "‘’"])
def test_books_become_speech_and_narrative_without_the_publishers_text(tmp_path, quotes):
    scenes = "".join(
        f"Chapter {n}\n\n{'It rained on. ' * 12}{n}\n\n<It’s _late_,> said\nAnn. <Go.>\n\n<No.>\n\n"
        for n in range(1, 4)
    )
    body = scenes.replace("<", quotes[0]).replace(">", quotes[1])
    marker = "*** {} OF THE PROJECT GUTENBERG EBOOK X ***"
    book = f"Licence words\n{marker.format('START')}\n\n{body}{marker.format('END')}\nLicence"
    (tmp_path / "x.txt").write_text(book, encoding="utf-8-sig", newline="\r\n")
    dialogues = by_id(prepare("books", tmp_path / "x.txt", tmp_path / "out")[1])
    assert sorted(dialogues) == ["x-1", "x-2", "x-3"]
    assert [(m["role"], m["content"]) for m in dialogues["x-3"]["messages"]] == [
        ("system", "It rained on. " * 12 + "3"),
        *[("user", "It’s late,"), ("system", "said Ann."), ("user", "Go."), ("assistant", "No.")],
    ]


def test_the_gutenberg_dialogue_format_with_and_without_prefixes(tmp_path):
    (tmp_path / "d.txt").write_text("One.\nTwo.\n\n[D]: Three.\n[N]: She left.\n[D]: Four.\n\n\nFive.\n")
    manifest, splits = prepare("books", tmp_path / "d.txt", tmp_path / "out")
    dialogues = by_id(splits)
    assert manifest["licence"] == "not stated"
    assert [m["role"] for m in dialogues["d-1"]["messages"]] == ["user", "assistant"]
    assert [tuple(m.values()) for m in dialogues["d-2"]["messages"]] == [
        ("user", "Three."),
        ("system", "She left."),
        ("assistant", "Four."),
    ]


def test_a_pledge_is_a_stated_amount_above_zero():
    assert all(
        map(p4g.pledges, ["I'll give $1.", "Sure. 25 cents", ".50 is fine", "Not much. Put me down for a dollar."])
    )
    assert not any(
        map(
            p4g.pledges,
            ["$0.00", "0 cents", "Is $1 enough?", "I can't give $2.", "I give $5 a month.", "I have 2 kids."],
        )
    )


def test_sentiment_follows_the_classifiers_own_labels(tiny):
    texts = ["I love it.", "No, and I never will, whatever you say.", "Maybe"]
    path = str(tiny.classifier("POSITIVE", "negative", "Neutral"))
    classified = transformers.pipeline("text-classification", path, top_k=None, device="cpu")(texts)
    shares = [{entry["label"]: entry["score"] for entry in entries} for entries in classified]
    assert Sentiment(path).score(texts) == pytest.approx([s["POSITIVE"] - s["negative"] for s in shares], abs=1e-4)
    unnamed = ["LABEL_0", "LABEL_1", "LABEL_2"]
    assert class_values(PAPER_MODEL, unnamed) == [-1, 0, 1]
    assert class_values("other", unnamed, ["positive", "neutral", "negative"]) == [1, 0, -1]
    with pytest.raises(HeadwayError, match="--sentiment-labels"):
        class_values("other", unnamed)


def test_downloads_are_checked_cached_and_explained_when_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADWAY_CACHE", str(tmp_path))
    with serving(lambda request, _: (200, request.path.encode())) as url:
        good = Remote("deep/a.txt", f"{url}/a", hashlib.sha256(b"/a").hexdigest())
        assert (download("x", [good]) / "deep/a.txt").read_text() == "/a"
        with pytest.raises(HeadwayError, match="pinned checksum"):
            download("y", [Remote("b.txt", f"{url}/b", good.sha256)])
    assert not (tmp_path / "corpora/y/b.txt").exists()
    assert download("x", [good]) == tmp_path / "corpora/x"
    monkeypatch.setenv("HEADWAY_MIRROR", f"http://127.0.0.1:{free_port()}")
    message = refusal("prepare", "p4g", "--out", tmp_path / "out")
    assert all(r.url in message and str(tmp_path / "corpora/p4g" / r.name) in message for r in p4g.SOURCE.remotes)


@pytest.fixture
def mirror(real_corpora, monkeypatch):
    with serving(lambda request, _: (200, (real_corpora / request.path.lstrip("/")).read_bytes())) as url:
        monkeypatch.setenv("HEADWAY_MIRROR", url)
        yield


def test_real_p4g_needs_no_sentiment_model_if_acceptability_has_no_use_for_it(real_corpora, tmp_path):
    manifest, _ = prepare("p4g", real_corpora / "p4g", tmp_path / "out", "--attributes", "")
    assert manifest["sentiment_model"] is None and list(manifest["acceptability"]["terms"]) == ["donation"]


def test_real_p4g_downloads_and_prepares_as_in_the_paper(mirror, tiny, tmp_path):
    assert f"Cannot load the sentiment model {PAPER_MODEL}" in refusal("prepare", "p4g", "--out", tmp_path / "out")
    manifest, splits = prepare(
        "p4g", None, tmp_path / "out", "--sentiment-model", tiny.classifier("negative", "positive")
    )
    assert list(manifest["counts"].values()) == [1017, 982, 956, 741, 741]
    assert list(manifest["paper_counts"].values()) == [751, 577, 174]
    assert manifest["splits"] == {"train": 512, "validation": 57, "test": 172}
    terms = manifest["acceptability"]["terms"]
    assert len(terms) == 2 + 46 + 1 and splits["train"][0]["attributes"].keys() <= terms.keys()
    assert terms["donation"]["mean"] == pytest.approx(
        statistics.mean(d["attributes"]["donation"] for d in splits["train"])
    )
    assert 200 < manifest["with_plans"] <= 300
    assert {dialogue["messages"][0]["role"] for dialogue in splits["train"]} == {"assistant"}


def test_real_books_download_and_hold_no_boilerplate(mirror, tmp_path):
    manifest, splits = prepare("books", None, tmp_path / "out")
    assert len(manifest["counts"]) == 4 and "gutenberg" not in json.dumps(splits).lower()


def test_real_esconv_keeps_its_splits_and_adds_the_failed(real_corpora, tmp_path):
    manifest, splits = prepare("esconv", real_corpora / "esconv", tmp_path / "out")
    assert [sum(not d["id"].startswith("failed") for d in dialogues) for dialogues in splits.values()] == [
        910,
        195,
        195,
    ]
    assert (manifest["with_plans"], manifest["with_outcome"]) == (1300 + 196, 1300 + 196 - 150 - 54)


def test_real_p4g_without_the_pledge_filter_and_split_by_participant(real_corpora, tiny, tmp_path):
    options = ["--keep-broken-pledges", "--split-by=participant", "--sentiment-model", tiny.classifier("neg", "pos")]
    manifest, splits = prepare("p4g", real_corpora / "p4g", tmp_path / "out", *options)
    people = [{person for d in dialogues for person in d["participants"]} for dialogues in splits.values()]
    assert sum(manifest["splits"].values()) == 956 and manifest["splits"]["test"] == 221
    assert sum(map(len, people)) == len(set.union(*people)) < 2 * 956
    assert 250 < sum("intent" in dialogue for dialogue in by_id(splits).values()) <= 300
    assert "no pledge filter" in refusal("prepare", "sample", "--out", tmp_path / "x", "--keep-broken-pledges")
    assert "line 1: splitting by" in refusal("prepare", "sample", "--out", tmp_path / "x", "--split-by=participant")


def test_real_casino_downloads_and_holds_only_what_people_typed(mirror, tmp_path):
    manifest, splits = prepare("casino", None, tmp_path / "out")
    assert manifest["splits"] == {"train": 900, "validation": 30, "test": 100}
    assert {dialogue["attributes"]["satisfaction"] for dialogue in splits["train"]} == {1, 2, 3, 4, 5}
    assert list(manifest["acceptability"]["terms"]) == ["satisfaction"]
    assert not re.search("Submit-Deal|Accept-Deal|Walk-Away|Extremely satisfied", json.dumps(splits))


def test_dialogues_may_be_one_json_list(tmp_path):
    entries = [chat(f"Hello {number}.") for number in range(5)]
    (tmp_path / "all.json").write_text(json.dumps(entries, indent=2))
    assert len(by_id(prepare("dialogues", tmp_path / "all.json", tmp_path / "out")[1])) == 5
    (tmp_path / "all.json").write_text(json.dumps([*entries, {}]))
    assert "entry 6: messages" in refusal(
        "prepare", "dialogues", "--source", tmp_path / "all.json", "--out", tmp_path / "x"
    )


def test_dialogues_may_come_through_a_pipe(tmp_path):
    reading, writing = os.pipe()
    with open(writing, "w") as pipe:
        pipe.writelines(json.dumps(chat(f"Hello {number}.")) + "\n" for number in range(5))
    with open(reading):
        assert len(by_id(prepare("dialogues", f"/dev/fd/{reading}", tmp_path / "out")[1])) == 5


def test_a_damaged_published_corpus_is_refused_with_its_place(tmp_path):
    def cause(corpus, source):
        return refusal("prepare", corpus, "--source", source, "--out", tmp_path / "out")

    (tmp_path / "a.json").write_text("3")
    assert "a.json: it must hold one JSON list" in cause("esconv", tmp_path / "a.json")
    too_long = "x" * 100_001
    source = write_jsonl(tmp_path / "train.txt", [{"dialog": [{"speaker": "usr", "text": too_long}]}])
    assert "train.txt, line 1: content: String should have at most 100000" in cause("esconv", source)
    (tmp_path / "FullData").mkdir()
    (tmp_path / "FullData/full_info.csv").write_text("B2,B4,B6\n")
    (tmp_path / "FullData/full_dialog.csv").write_text(f"B2,B4,Turn,Unit\na,0,0,{too_long}\n")
    assert "full_dialog.csv, row 2: column Unit: String should have at most" in cause("p4g", tmp_path)
