"""`headway evaluate` and `headway compare` on tuned language models."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from headway.evaluation.statistics import Totals, ratio_difference
from support.commands import chat, headway, read_jsonl, refusal, summary, write_splits
from support.servers import serving

SHORT = "--max-new-tokens=4"
LONG_REPLIES_WIN = """\
def scenarios(split):
    return [{"id": "tea", "messages": [{"role": "user", "content": "Tea?"}]}]

def respond(scenario, messages):
    return None

def outcome(scenario, messages):
    return len(messages[-1]["content"])
"""


def evaluate(run, data, *more):
    return json.loads(headway("evaluate", run, "--data", data, "--json", SHORT, *more))


@pytest.mark.parametrize(
    "words", ["planner", "planner --data.plans=false --data.system_prompt=Hi", "generator", "adapt"]
)
def test_both_losses_are_those_that_training_measured_before_and_after(words, runs, corpus):
    run = runs(*words.split())
    found = evaluate(run, corpus, "--split=validation")
    trained = summary(run)
    for ours, theirs in ((found["tuned"], trained["validation"]), (found["untuned"], trained["untrained"])):
        losses = [name for name in theirs if name.endswith("loss")]
        assert [ours[name] for name in losses] == pytest.approx([theirs[name] for name in losses], rel=1e-5)
    difference = found["differences"]["loss"]
    assert difference["difference"] == pytest.approx(found["tuned"]["loss"] - found["untuned"]["loss"])
    assert difference["interval"][0] < difference["difference"] < difference["interval"][1]
    assert abs(difference["difference"]) > 1e-3
    assert len(found["replies"]) == (0 if words == "adapt" else 5)
    assert ("act_f1" in found["tuned"]) == (words == "planner")


def test_the_most_frequent_act_is_found_in_training_and_scored_on_every_planned_turn(runs, tmp_path):
    informs = chat("Hi.", "Hello.")
    informs["messages"][1]["plan"] = {"acts": [{"act": "providing_information"}]}
    asks = chat("Hi.", "Who?", "Me.", "Why?", "So.", "And?")
    data = write_splits(tmp_path, [asks], test=[asks, informs, informs])
    found = evaluate(runs("planner"), data)
    baseline = found["most_frequent_act"]
    assert (found["planned_turns"], baseline["act"], baseline["act_f1"]) == (5, "questioning_and_clarification", 0.6)
    assert baseline["tuned_difference"]["difference"] == pytest.approx(found["tuned"]["act_f1"] - 0.6)


def test_a_generators_margin_is_that_of_plain_transformers(runs, tmp_path):
    dialogue = chat("Hello there.", "Will you give?")
    dialogue["messages"][1]["rejected"] = "No."
    found = evaluate(runs("generator"), write_splits(tmp_path, [], test=[dialogue]))
    network = transformers.AutoModelForCausalLM.from_pretrained(runs("generator") / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(runs("generator") / "model")
    prompt = tokenizer.encode(f"<|user|>Hello there.{tokenizer.eos_token}<|assistant|>", add_special_tokens=False)

    def log_probability(text):
        target = tokenizer.encode(text + tokenizer.eos_token, add_special_tokens=False)
        loss = network(torch.tensor([prompt + target]), labels=torch.tensor([[-100] * len(prompt) + target])).loss
        return -loss.item() * len(target)

    margin = log_probability("Will you give?") - log_probability("No.")
    assert found["tuned"]["margin"] == pytest.approx(margin, abs=1e-3)
    assert found["differences"]["loss"]["interval"] is None
    assert "does not differ significantly" in found["verdict"][1]


@pytest.mark.slow
def test_an_export_gives_its_runs_figures_and_a_wrong_base_is_refused(runs, corpus, tiny, tmp_path):
    headway("export", runs("generator"), "--to", tmp_path / "export")
    assert "Name that model with --base" in refusal("evaluate", tmp_path / "export", "--data", corpus)
    exported = evaluate(tmp_path / "export", corpus, "--base", tiny("gpt2"))
    found = evaluate(runs("generator"), corpus)
    assert (exported["tuned"], exported["untuned"]) == (found["tuned"], found["untuned"])
    assert "another vocabulary" in refusal("evaluate", runs("generator"), "--data", corpus, "--base", tiny("qwen2"))

    run = shutil.copytree(runs("generator"), tmp_path / "run")
    description = json.loads((run / "run.json").read_text())
    description["recipe"]["model"]["pretrained"] = str(tmp_path / "export")
    (run / "run.json").write_text(json.dumps(description))
    assert "tuned from other weights" in refusal("evaluate", run, "--data", corpus)


def test_the_judge_is_blind_and_a_liking_for_one_position_cancels(runs, corpus, endpoint, monkeypatch):
    answers = iter(["Poor.", "Good."] * 3)

    async def replies(generator, turns, at_once):
        return [next(answers)] * len(turns)

    monkeypatch.setattr("headway.evaluation.language.measuring.generator_replies", replies)
    words = [runs("generator"), corpus, "--split=validation", "--judge", endpoint.model]
    endpoint.script = lambda request, title: {"better": "A"}
    assert evaluate(*words)["judge"]["ties"] == 5
    endpoint.script = lambda request, title: {"better": "A" if "Reply A: Good" in request["text"] else "B"}
    found = evaluate(*words)
    assert (found["judge"]["wins"], found["judge"]["p"]) == (5, 2 / 2**5)
    assert "has no significant preference" in found["verdict"][-1]
    asked = " ".join(request["text"] for request in endpoint.requests)
    assert "tuned" not in asked and str(runs("generator")) not in asked

    endpoint.script = lambda request, title: "no JSON"
    assert "failed on 5 turns" in refusal("evaluate", words[0], "--data", *words[1:], "--retries=0")
    with serving(lambda *_: (401, {"error": {"message": "Wrong key."}})) as url:
        assert "before the work began" in refusal("evaluate", words[0], "--data", corpus, f"--judge=judge@{url}/v1")


def test_compare_pairs_only_what_is_comparable_and_its_report_keeps_text_as_text(runs, corpus, tiny, tmp_path):
    test = read_jsonl(corpus / "test.jsonl")
    for dialogue in test:
        for message in dialogue["messages"]:
            message["content"] += " <img src=x onerror=alert(1)>"
    data = write_splits(tmp_path / "data", read_jsonl(corpus / "train.jsonl"), test=test)
    systems = [runs("generator"), runs("generator", architecture="qwen2"), runs("planner")]
    words = ["--data", data, SHORT, "--replies=2", "--judge", tiny("qwen2"), "--report", tmp_path / "report.html"]
    found = json.loads(headway("compare", *systems, *words, "--json"))
    first, second, planner = found["systems"].values()
    generators, unlike = found["tests"]
    gap = second["tuned"]["bits_per_character"] - first["tuned"]["bits_per_character"]
    assert generators["differences"]["bits_per_character"]["difference"] == pytest.approx(gap)
    assert not unlike["differences"] and "losses are not compared" in unlike["verdict"][0]
    assert sum(unlike["judge"][count] for count in ("wins", "ties", "losses")) == 2
    assert [reply["corpus"] for reply in first["replies"]] == [reply["corpus"] for reply in planner["replies"]]
    page = (tmp_path / "report.html").read_text()
    assert "<img" not in page and "&lt;img" in page and page.count('class="said untuned') == 6


@pytest.mark.parametrize("family", ["generator", pytest.param("planner", marks=pytest.mark.slow)])
def test_a_model_that_was_trained_online_is_set_against_its_start(family, runs, corpus, tmp_path):
    (tmp_path / "env.py").write_text(LONG_REPLIES_WIN)
    brief = ["--data.batch_size=1", "--method.group_size=4", "--method.max_new_tokens=3", "--env.turns=1"]
    brief += ["--trainer.max_steps=1", "--trainer.limit_val_batches=0", "--trainer.limit_test_batches=0"]
    places = ["--model.pretrained", runs(family), "--env.path", tmp_path / "env.py", "--output", tmp_path / "online"]
    headway("train", "reinforce/small", *places, *brief, "--optimizer.lr=0.01")
    found = evaluate(tmp_path / "online", corpus, "--split=validation", "--replies=1")
    assert found["untuned"]["loss"] == pytest.approx(summary(runs(family))["validation"]["loss"], rel=1e-5)
    assert found["tuned"]["loss"] != found["untuned"]["loss"] and "`headway trial`" in found["verdict"][-1]


def test_flags_for_another_kind_of_model_are_refused(runs, frozen, corpus):
    generator = runs("generator")
    assert "--folds is for progression" in refusal("evaluate", generator, "--data", corpus, "--folds=2")
    assert "--limit is for language" in refusal("evaluate", frozen("best"), "--data", corpus, "--limit=2")
    assert "--seeds is not for" in refusal("compare", generator, "--data", corpus, "--seeds=2")
    assert "of the blend family" in refusal("compare", generator, frozen("best"), "--data", corpus)
    assert "there will be none" in refusal("evaluate", runs("adapt"), "--data", corpus, "--judge", generator)


def test_the_interval_covers_the_truth_although_a_dialogues_tokens_depend_on_each_other():
    chance = np.random.default_rng(0)
    covered = []
    for _ in range(1000):
        tokens = chance.integers(20, 400, size=40).astype(float)
        untuned = tokens * chance.normal(3, 0.5, size=40)
        tuned = untuned + tokens * chance.normal(-0.2, 0.3, size=40)
        low, high = ratio_difference(Totals(tuned, tokens), Totals(untuned, tokens))["interval"]
        covered.append(low < -0.2 < high)
    assert 0.93 < np.mean(covered) < 0.97
