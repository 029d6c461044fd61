"""Online training through the command line."""

import json
import re

import pytest

from headway.agents.generator import Generator
from headway.core.errors import HeadwayError
from headway.models.settings import Sampling
from headway.train.config.recipe import load_recipe, shipped_names
from headway.train.distributed.launch import Launch
from headway.train.fit import fit
from headway.train.reinforce.settings import MethodSettings
from headway.train.reinforce.validation import has_collapsed
from support import several_runs
from support.commands import (
    assert_same_run,
    distance,
    headway,
    launcher,
    refusal,
    spawn,
    summary,
    weights,
)

LIKED = 'reply.startswith(("try", "have", "taste"))'  # This is the shop's rule for a reply.
UNVALIDATED = ["--trainer.limit_val_batches=0", "--trainer.limit_test_batches=0"]
ADAM = ["--optimizer.name=adamw", "--optimizer.lr=3e-3", "--trainer.gradient_clip_val=1"]
ONE_STEP = ["--trainer.max_steps=1", "--data.batch_size=1", "--data.max_eval_dialogues=2", "--method.max_new_tokens=3"]


def notes(run):
    return json.loads((run / "model/headway.json").read_text())


def test_a_generator_learns_a_scripted_environment_and_works_where_its_start_does(words, seller, tmp_path):
    run = tmp_path / "run"
    longer = ["--trainer.max_steps=16", "--trainer.val_check_interval=16", "--data.max_eval_dialogues=60"]
    headway("train", *words(run, *ADAM, *longer, "--method.group_size=8"))
    result = summary(run)
    for split in ("validation", "test"):
        start = result["baselines"][split]["start_outcome"]
        assert start < 0.7 and result[split]["outcome"] > 0.85
        assert result[split]["gain"] == pytest.approx(result[split]["outcome"] - start)
    assert result["held_out_partner"] is False and "--env.validation_user" in result["warning"]

    published = (run / "model/headway.json").read_text() + (run / "model/README.md").read_text()
    assert str(tmp_path.parent) not in published and "shop" not in published
    assert notes(run)["personal_details"] == notes(seller)["personal_details"]
    headway("export", run, "--to", tmp_path / "exported")
    headway("train", *words(tmp_path / "again", "--model.pretrained", tmp_path / "exported", *ONE_STEP))
    assert summary(tmp_path / "again")["untrained"]["outcome"] > 0.8


def test_a_model_whose_language_has_collapsed_is_not_kept(words, seller, shop, tmp_path):
    shop.write_text(shop.read_text().replace(LIKED, 'reply == "buy tea"'))
    longer = ["--trainer.max_steps=16", "--trainer.val_check_interval=16", "--data.max_eval_dialogues=30"]
    headway("train", *words(tmp_path / "run", *ADAM, *longer, "--method.kl_weight=0", "--optimizer.lr=0.01"))
    result = summary(tmp_path / "run")
    start, last = result["history"]
    assert last["outcome"] > start["outcome"] + 0.5 and last["variety"] < start["variety"] / 2 and last["collapsed"]
    assert result["best_step"] == 0 and result["test"]["gain"] == 0
    assert distance(weights(tmp_path / "run"), weights(seller)) == 0


def test_language_collapses_by_any_of_its_measures():
    start = {"variety": 0.4, "perplexity": 10.0, "reply_perplexity": 2.0}
    assert not has_collapsed({"variety": 0.21, "perplexity": 14.0, "reply_perplexity": 7.0}, start, MethodSettings())
    for worse in ({"variety": 0.19}, {"perplexity": 16.0}, {"perplexity": float("nan")}, {"reply_perplexity": 9.0}):
        assert has_collapsed(start | worse, start, MethodSettings())


def test_a_failing_environment_names_its_line_and_the_run_resumes_exactly(words, shop, tmp_path, capsys):
    more = [*ADAM, "--trainer.max_steps=6", "--trainer.val_check_interval=3"]
    headway("train", *words(tmp_path / "whole", *more))
    command = ["train", *words(tmp_path / "run", *more)]
    calls = shop.with_name("shop.py.calls")

    def saved_step():
        return int(max((tmp_path / "run/checkpoints").glob("step-*")).name.removeprefix("step-"))

    calls.write_text("22")  # The first validation takes 9 calls, and the first step 12.
    assert re.search(r"shop\.py, line \d+: outcome.*nan", refusal(*command), re.IGNORECASE)
    assert saved_step() == 1
    assert re.search(r"training:[^\n]*\n\Z", capsys.readouterr().err)  # The bar leaves the error a line of its own.
    calls.write_text("26")  # This falls within the validation after the third step.
    assert "shop.py, line" in refusal(*command)
    assert saved_step() == 2

    # The file may be changed after it has failed, even if the first change is no repair.
    working = shop.read_text()
    shop.write_text(working.replace('    return "say again"', '    1 / 0\n    return "say again"'))
    assert re.search(r"shop\.py, line 12: respond.*ZeroDivisionError", refusal(*command))
    shop.write_text(working + "# This is repaired.\n")
    headway(*command)
    assert_same_run(tmp_path / "run", tmp_path / "whole", tolerance=0)
    assert summary(tmp_path / "run")["history"] == summary(tmp_path / "whole")["history"]

    shop.write_text(working)
    assert "the environment's file has changed" in refusal(*command)


@pytest.mark.slow
def test_two_processes_equal_one(words, seller, tmp_path):
    cases = {
        "last": [*UNVALIDATED, "--data.batch_tokens=40"],
        "validated": [],
        "one-group": [*UNVALIDATED, "--data.batch_size=1", "--model.lora.rank=2", "--optimizer.lr=0.2"],
    }
    commands = [words(tmp_path / f"{name}-2", *more) for name, more in cases.items()]
    spawn(*launcher("--multi_gpu"), several_runs.__file__, json.dumps(commands))
    for name, more in cases.items():
        headway("train", *words(tmp_path / name, *more))
        assert summary(tmp_path / f"{name}-2")["launch"]["processes"] == 2
        assert_same_run(tmp_path / f"{name}-2", tmp_path / name)
    assert distance(weights(tmp_path / "last"), weights(seller)) > 1e-3


def test_an_adapter_is_trained_further_and_asked_as_its_start_is(words, runs, tmp_path):
    start = runs("planner")
    run = tmp_path / "run"
    (shop := tmp_path / "shop.py").write_text(shop.read_text().replace(LIKED, "len(reply)"))
    headway("train", *words(run, "--model.pretrained", start, *ONE_STEP, *UNVALIDATED, "--optimizer.lr=1e-3"))
    moved = distance(weights(run), weights(start))
    assert 0 < moved < 0.1 * max(weight.abs().max() for weight in weights(start).values())
    for key in ("chat_format", "context_tokens", "base_weights", "personal_details", "goal"):
        assert notes(run)[key] == notes(start)[key]
    headway("export", run, "--to", tmp_path / "merged", "--merge")
    assert "apply_chat_template" in (tmp_path / "merged/README.md").read_text()
    headway("train", *words(tmp_path / "again", "--model.pretrained", tmp_path / "merged", *ONE_STEP))
    assert "is an adapter of rank 16" in refusal(
        "train", *words(run, "--model.pretrained", start, "--model.lora.rank=2")
    )


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if "qwen" in name else pytest.mark.slow)  # The manual runs the small one.
        for name in shipped_names()
        if name.startswith("reinforce/")
    ],
)
def test_each_recipe_trains_on_a_corpus(name, tiny, runs, frozen, sample, endpoint, tmp_path):
    start = tiny("qwen2") if "qwen" in name else runs("generator")
    models = ["--model.pretrained", start, "--env.progression", frozen("best"), "--env.user", runs("generator")]
    few = ["--env.turns=1", "--method.group_size=3", "--env.validation_user", endpoint.model]
    headway("train", name, *models, "--env.path", sample, "--output", tmp_path, *ONE_STEP, *few)
    result = summary(tmp_path)
    assert result["held_out_partner"] and "warning" not in result
    assert result["history"][1]["perplexity"] != result["untrained"]["perplexity"]
    assert (tmp_path / "model/adapter_config.json").exists() == ("qwen" in name)
    assert "/" not in json.dumps(notes(tmp_path)["recipe"])


def test_a_generator_plays_deal_by_the_rule(dealer, deal, tmp_path):
    run = tmp_path / "run"
    headway("train", "reinforce/deal", "--model.pretrained", dealer, "--env.path", deal, "--output", run, *ONE_STEP)
    assert {"agreed", "user_outcome", "perplexity", "gain"} <= summary(run)["test"].keys()
    assert all(notes(run)[key] == notes(dealer)[key] for key in ("briefs", "endings", "context_tokens"))
    assert Generator(run, Sampling()).reads_briefs


@pytest.mark.slow
def test_each_group_meets_one_of_the_partners(words, endpoint, tmp_path):
    more = ["--env.partners", endpoint.model, "--env.turns=1", "--data.batch_size=8", "--trainer.max_steps=2"]
    headway("train", *words(tmp_path / "run", *more, *UNVALIDATED, "--method.credit_by_turn=false"))
    assert (
        len(endpoint.requests) % 4 == 0 and 0 < len(endpoint.requests) < summary(tmp_path / "run")["dialogues_played"]
    )


def test_what_cannot_work_is_refused(words, seller, runs, deal, tmp_path):
    for more, cause in [
        (["--model.pretrained=scratch:1x32"], "speaks already"),
        (["--model.pretrained", runs("intent")], "is of the intent family"),
        (["--env.temperature=0"], "needs to sample"),
        (["--method.group_size=2"], "group_size above 2"),
        (["--data.path=x"], "Did you mean 'env.path'"),
        (["--model.dropout=0.1"], "no key 'model.dropout'"),
        (["--env.path", deal, "--env.validation_user", seller], "must be held out"),
    ]:
        assert cause in refusal("train", *words(tmp_path / "run", *more))
    assert "nothing to preview" in refusal("preview", "reinforce/small")
    with pytest.raises(HeadwayError, match="not with DeepSpeed or FSDP"):
        fit(load_recipe("reinforce/small"), Launch(strategy="fsdp", processes=2))
