"""`headway evaluate`, `compare` and `ratings`, and the intent classifier's protocol."""

import csv
import json

import numpy as np
import pytest
from openpyxl import load_workbook
from scipy import stats
from sklearn.metrics import cohen_kappa_score, f1_score

from headway.evaluation.progression.manual_metrics import agreement, manual_metrics
from headway.models.scorers.regressor import IntentClassifier
from headway.train.assembly import assemble
from headway.train.config.recipe import load_recipe
from support.commands import chat, headway, read_jsonl, refusal, summary, write_splits


def evaluate(*words):
    return json.loads(headway("evaluate", *words, "--folds=0", "--json"))


def test_the_scores_follow_from_the_printed_curves(frozen, sample):
    found = evaluate(frozen("best"), "--data", sample)
    curves = [
        json.loads(line)["curve"] for line in headway("score", frozen("best"), sample / "test.jsonl").splitlines()
    ]
    train, test = (np.array([d["acceptability"] for d in read_jsonl(sample / f"{s}.jsonl")]) for s in ("train", "test"))
    slopes = [stats.linregress(range(len(curve)), curve).slope for curve in curves]
    assert found["mae"] == pytest.approx(np.abs([curve[-1] for curve in curves] - test).mean(), abs=1e-5)
    assert found["slope_r"] == pytest.approx(stats.pearsonr(slopes, test).statistic, abs=1e-4)
    assert found["unscaled_slope_r"] != pytest.approx(found["slope_r"], abs=1e-4)
    assert all(found[f"{key}_interval"][0] < found[key] < found[f"{key}_interval"][1] for key in ("mae", "slope_r"))
    assert found["baselines"]["training_mean"]["mae"] == pytest.approx(np.abs(test - train.mean()).mean())
    assert found["baselines"]["tfidf_ridge"]["mae"] < found["baselines"]["training_mean"]["mae"]
    assert "TF-IDF ridge" in headway("evaluate", frozen("best"), "--data", sample, "--folds=0")
    assert "validation split too" in refusal("evaluate", frozen("best"), "--data", sample, "--split=validation")


def test_compare_trains_each_seed_once_and_pairs_them(frozen, tiny, sample, tmp_path):
    for name, k in (("few", 2), ("many", 6)):
        (tmp_path / f"{name}.yaml").write_text(f"extends: progression/unsupervised\nclusters: {{k: {k}}}")
    systems = [tmp_path / "few.yaml", tmp_path / "many.yaml", frozen("best")]
    words = [
        "compare",
        *systems,
        "--data",
        sample,
        "--seeds=3",
        "--output",
        tmp_path,
        "--model.pretrained",
        tiny("roberta"),
    ]
    found = json.loads(headway(*words, "--json"))
    few, many, ready = ([run["mae"] for run in found["systems"][str(name)]["runs"]] for name in systems)
    assert many == pytest.approx(
        [summary(tmp_path / f"many/seed-{seed}")["test"]["mae"] for seed in range(3)], abs=1e-5
    )
    assert found["tests"][0]["by_seed"]["mae"] == pytest.approx(stats.ttest_rel(few, many).pvalue) and len(ready) == 1
    written = (tmp_path / "few/seed-0/summary.json").stat().st_mtime_ns
    text = headway(*words)
    assert "paired t-tests" in text and (tmp_path / "few/seed-0/summary.json").stat().st_mtime_ns == written
    skill = found["systems"][str(systems[0])]["forecast"]["model"]["last"]
    assert f"{skill['mean']:.3f} (± {skill['sd']:.3f})" in text
    assert "makes no progression model" in refusal("compare", "generator/small", "--data", sample)


def test_manual_metrics_and_kappa_by_hand():
    ratings = {0: np.array([1, 0, 2]), 1: np.array([0, -1, -1]), 2: np.array([0, 1, 0])}
    found = manual_metrics([2 * np.cumsum(rated) + 1 for rated in ratings.values()], [ratings])
    assert [found[name] for name in ("utt", "utt-sl", "dlg-sl")] == pytest.approx([1, 1, 1])
    assert found["dlg-sl-f"] == pytest.approx(stats.pearsonr([1, -1, 0.5], [3, -2, 1]).statistic)
    other = {0: np.array([1, 1, 1]), 1: np.array([0, -1, 0])}
    assert agreement([ratings, other]) == pytest.approx(cohen_kappa_score([1, 0, 1, 0, -1, -1], [1, 1, 1, 0, -1, 0]))


def test_a_sheet_goes_out_and_comes_back_however_it_was_saved(frozen, sample, tmp_path):
    headway("ratings", "--data", sample, "--out", tmp_path / "a.xlsx", "--dialogues=5")
    words = [frozen("best"), "--data", sample, "--ratings"]
    assert "a.xlsx, row 2: the rating must be" in refusal("evaluate", *words, tmp_path / "a.xlsx")
    book = load_workbook(tmp_path / "a.xlsx")
    for row in list(book.active.rows)[1:]:
        row[-1].value = len(row[-2].value) % 3 - 1
    book.save(tmp_path / "a.xlsx")
    header, *rows = book.active.values

    def save(rows):
        with (tmp_path / "b.csv").open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows([["My ratings"], [], [name.upper() for name in header], *rows])
        return tmp_path / "b.csv"

    found = evaluate(*words, tmp_path / "a.xlsx", save(rows[::-1]))
    assert found["kappa"] == 1 and found["by_rater"][0] == pytest.approx(found["by_rater"][1])
    assert -1 < found["utt"] < 1 and found["baselines"]["tfidf_ridge"]["dlg-sl"] is not None
    assert "lacks message 1, sentence 1" in refusal("evaluate", *words, save(rows[1:]))
    assert "line 5: message 1, sentence 1 is repeated" in refusal("evaluate", *words, save([rows[0], *rows]))
    assert "already exists" in refusal("ratings", "--data", sample, "--out", tmp_path / "a.xlsx")


def test_a_sheet_holds_no_formula(tmp_path):
    data = write_splits(tmp_path / "data", [chat("a")], test=[chat("=1+1", "@me")])
    for name in ("s.xlsx", "s.csv"):
        headway("ratings", "--data", data, "--out", tmp_path / name)
    cell = load_workbook(tmp_path / "s.xlsx").active["E2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s") and ",'=1+1," in (tmp_path / "s.csv").read_text()


def test_intent_trains_on_outcomes_and_is_tested_on_judgments_of_the_users_side(arguments, tmp_path):
    def dialogue(number, **fields):
        said = f"{'Yes, gladly' if number % 2 else 'No, never'}, {number}."
        return chat(said, "Secret.", attributes={"gave": number % 2}, **fields)

    judged = [dialogue(number, intent=number % 2 == 1 and number % 5 > 0) for number in range(100, 120)]
    data = write_splits(tmp_path / "data", [*map(dialogue, range(24)), *judged[:12]], [], [*judged[12:], dialogue(50)])
    learn = ["--optimizer.name=adamw", "--optimizer.lr=0.01", "--trainer.max_epochs=4"]
    words = arguments("intent", tmp_path / "run", "--data.path", data, *learn)
    found = json.loads(headway("train", *words))
    assert found["dialogues"] == {"train": 24, "validation": 10, "test": 10} and "Secret" not in headway(
        "preview", *words
    )
    tested = assemble(load_recipe(words[0], words[1:]))[1].dialogues["test"]
    chances = IntentClassifier(tmp_path / "run").probabilities([d.messages for d in tested])
    expected = f1_score([d.intent for d in tested], np.array(chances) > 0.5, average="macro")
    assert (
        found["test"]["macro_f1"] == pytest.approx(expected)
        and expected > found["baselines"]["test"]["majority_macro_f1"]
    )
