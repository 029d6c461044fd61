"""`headway judge`, and `headway compare` on role cards."""

import asyncio
import csv
import json
from collections import Counter

import pytest
import torch
from scipy import stats

from headway.agents.backend import Backends
from headway.agents.backends.base import BackendOptions
from headway.agents.judge import score
from headway.datamodules.schema import Dialogue
from headway.datamodules.tasks import load_task
from support.browser import opened
from support.commands import chat, headway, read_jsonl, refusal, write_jsonl


@pytest.mark.parametrize("certain", ["10", "1", "7"])
def test_a_local_judge_that_is_certain_gives_that_score(tiny, certain):
    judge = Backends(BackendOptions())[str(tiny("qwen2"))]
    target, opening = judge.renderer.target(certain), judge.renderer.tokenizer.encode("assistant\n")[-1]
    assert len(target) == len(certain) + 1

    def logits(leaves):
        following = dict(zip([opening, *target], target, strict=False))
        chosen = torch.tensor([following.get(node.token, target[-1]) for _, node in leaves])
        return 40.0 * torch.nn.functional.one_hot(chosen, len(judge.renderer.tokenizer))

    judge.decoder.logits = logits
    scores, failed = asyncio.run(score(judge, load_task("support"), Dialogue(**chat("a", "b"))))
    assert list(scores.values()) == pytest.approx([int(certain)] * 10) and not failed


def test_a_local_judge_reads_the_transcript_once_and_never_a_part_of_it(tiny, tmp_path):
    judge, read = Backends(BackendOptions())[str(tiny("qwen2"))], []
    judge.decoder.network.get_input_embeddings().register_forward_hook(lambda _m, x, _y: read.append(x[0].numel()))
    for words in (10, 1010):
        read.append(0)
        asyncio.run(score(judge, load_task("support"), Dialogue(**chat(" you" * words, "b"))))
        read[:] = [sum(read) * (-1 if words == 10 else 1)]
    assert read == [1000]
    file = write_jsonl(tmp_path / "d", [chat("you " * 5000)])
    assert "1 failed" in refusal("judge", file, "--judge", tiny("qwen2"), "--out", tmp_path / "scores")


def test_sampled_judgments_are_the_mean_of_three_and_failures_are_counted(endpoint, tmp_path):
    asked = Counter()

    def script(request, _):
        asked[request["text"]] += 1
        worth = request["text"].count("good")
        if "its variety" in request["text"] and worth == 1:
            return "Eleven!"
        return {"score": worth + asked[request["text"]]}

    endpoint.script, rated = script, [2, 1, 5, 4]
    dialogues = [chat("good " * worth, "Yes.", attributes={"empathy": r}) for worth, r in enumerate(rated, start=1)]
    words = ["judge", write_jsonl(tmp_path / "d", dialogues), "--judge", endpoint.model, "--out", tmp_path / "scores"]
    found = json.loads(headway(*words, "--retries=0", "--concurrency=1", "--against=empathy", "--json"))
    assert (found["metrics"]["empathy"]["mean"], found["failed_judgments"], found["prompt_tokens"]) == (4.5, 3, 1200)
    assert (found["metrics"]["variety"]["mean"], found["metrics"]["total"]["dialogues"]) == (5, 3)
    assert found["against"]["empathy"]["r"] == pytest.approx(stats.pearsonr([3, 4, 5, 6], rated).statistic)
    assert found["against"]["words alone"]["r"] == pytest.approx(found["against"]["empathy"]["r"])
    assert "4.500 (2.45 to 6.55)" in headway(*words) and len(endpoint.requests) == 120


def test_agents_meet_the_same_cards_and_peoples_blind_choices_are_read_back(endpoint, cards, tiny, tmp_path):
    def script(request, title):
        if title == "Score":
            return {"score": 8 if "Planned" in request["text"] else 5}
        return "Planned." if title == "text" and "Plan: " in request["text"] else None

    endpoint.script, systems = script, [f"{kind}:{endpoint.model}" for kind in ("dycop", "prompted")]
    models = ["--user", endpoint.model, "--judge", endpoint.model, "--embedder", tiny("roberta")]
    words = ["compare", *systems, *models, "--cards", cards, "--turns=2", "--output", tmp_path / "out"]
    found = json.loads(headway(*words, "--json", "--pairs", tmp_path / "pairs.csv"))
    assert [system["metrics"]["total"]["mean"] for system in found["systems"].values()] == [80, 50]
    assert found["cards"] == 4 and found["dataset"]["plans"]["plans"] == 8
    rows = list(csv.DictReader((tmp_path / "pairs.csv").open(encoding="utf-8-sig")))
    assert sum("Planned" in row["dialogue A"] for row in rows) == 2 and "dycop" not in str(rows)
    for rater in (0, 1):
        with (tmp_path / f"{rater}.csv").open("w") as file:
            choices = ["A" if "Planned" in row["dialogue A"] else "b wins" for row in rows]
            choices[0] = "Tie" if rater else choices[0]
            csv.writer(file).writerows([["Pair", "Better"], *zip([row["pair"] for row in rows], choices, strict=True)])
    asked, sheets = len(endpoint.requests), ["--ratings", tmp_path / "0.csv", tmp_path / "1.csv"]
    people = json.loads(headway(*words, *sheets, "--json", "--report", tmp_path / "report.html"))["people"]
    assert people["against"] == {systems[1]: {"win": 7, "tie": 1, "lose": 0}} and people["agreement"] == 0.75
    assert "95% interval" in headway(*words) and len(endpoint.requests) == asked
    with opened((tmp_path / "report.html").as_uri()) as page:
        assert page.locator(".bar div").all_inner_texts() == ["win 7", "tie 1"]
    assert "line 2: `better` must be" in refusal(*words, "--ratings", tmp_path / "pairs.csv")


def test_a_recipe_is_trained_first_and_its_corpus_s_cards_are_left_out(endpoint, cards, tiny, tmp_path):
    write_jsonl(tmp_path / "mixed.jsonl", [chat(f"Hi {i}", "Hello", corpus="esconv") for i in range(5)])
    headway("prepare", "dialogues", "--source", tmp_path / "mixed.jsonl", "--out", tmp_path / "data")
    recipe = ["--model.pretrained", tiny("qwen2"), "--data.path", tmp_path / "data", "--trainer.max_steps=1"]
    (tmp_path / "tuned.yaml").write_text(f"extends: planner/plain-esconv\noutput: {tmp_path / 'run'}")
    models = ["--user", endpoint.model, "--judge", endpoint.model, "--embedder", tiny("roberta"), "--max-new-tokens=3"]
    words = [*models, "--cards", cards, "--turns=1", "--output", tmp_path / "out", "--json"]
    for system, more in ((tmp_path / "tuned.yaml", recipe), (tmp_path / "run", [])):
        (found,) = json.loads(headway("compare", f"prompted:{system}", *words, *more))["systems"].values()
        assert sorted(d["id"] for d in read_jsonl(tmp_path / found["file"])) == ["11", "12", "13"]
    assert "KIND:MODEL" in refusal("compare", "some/model", *words)
