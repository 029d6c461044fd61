"""Every kind of progression model, and the fast paths behind them."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax
from scipy.stats import trim_mean
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import Ridge

from headway.datamodules.corpus import Corpus
from headway.datamodules.schema import Message
from headway.models.encoders.ngrams import BUCKETS_PER_ROLE, ROLES, Tfidf, count_ngrams
from headway.models.encoders.quantities import amounts_in, magnitudes, numbers_in
from headway.models.forecast.block_ridge import block_ridges
from headway.models.kernels.attention.encoder import keep_first_token
from headway.models.loading.for_inference import prepare_for_inference
from headway.models.scorers.cluster_search import Stages, choices
from headway.models.scorers.state_space import Whitening
from headway.models.scoring import load_scorer
from headway.models.settings import ClusterGrid
from support.commands import chat, headway, read_jsonl, refusal, summary, write_jsonl, write_splits

HDBSCAN = ("--clusters.method=hdbscan", "--clusters.min_cluster_size=3", "--clusters.dimensions=2")


@pytest.fixture(params=["regressor", "k-means", "blend"])
def model(request, runs, frozen):
    if request.param == "regressor":
        return runs("progression", "--optimizer.name=adamw", "--optimizer.lr=0.01")
    return frozen("best" if request.param == "blend" else "unsupervised")


def curves(model, file, *more):
    return [json.loads(line)["curve"] for line in headway("score", model, file, *more).splitlines()]


def assert_causal_and_exportable(model, sample, tmp_path):
    dialogues = read_jsonl(sample / "test.jsonl")[:4]
    cut = [{"messages": dialogue["messages"][:end]} for dialogue, end in zip(dialogues, (1, 2, 3, 5), strict=True)]
    whole = curves(model, write_jsonl(tmp_path / "whole.jsonl", dialogues))
    headway("export", model, "--to", tmp_path / "model")
    for part, curve in zip(curves(tmp_path / "model", write_jsonl(tmp_path / "cut.jsonl", cut)), whole, strict=True):
        assert part == pytest.approx(curve[: len(part)], abs=1e-4) and np.ptp(curve) > 1e-5
    assert {file.suffix for file in (tmp_path / "model").iterdir()} == {".json", ".md", ".safetensors"}
    scorer, histories = load_scorer(model), [d.messages for d in Corpus(sample).read()["test"][:4]]
    assert scorer.final_values(histories) == pytest.approx([curve[-1] for curve in whole], abs=1e-4)


def test_a_value_depends_on_no_later_message_and_survives_export(model, sample, tmp_path):
    assert_causal_and_exportable(model, sample, tmp_path)


def test_hdbscan_after_umap_is_fitted_again_from_what_is_stored(frozen, sample, tmp_path):
    run = frozen("unsupervised", *HDBSCAN)
    assert_causal_and_exportable(run, sample, tmp_path)
    found = json.loads(headway("evaluate", run, "--data", sample, "--folds=0", "--json"))
    assert found["mae"] == pytest.approx(summary(run)["test"]["mae"], abs=1e-4)


def test_whitened_components_have_unit_variance_and_are_stored(frozen, sample, tmp_path):
    points = np.random.default_rng(0).normal(5, [30, 10, 1, 0.1], (200, 4))
    assert np.cov(Whitening.fit(points, 3)(points).T) == pytest.approx(np.eye(3), abs=1e-6)
    run = frozen("unsupervised", "--clusters.dimensions=3", "--clusters.whiten=true")
    test = Corpus(sample).read()["test"]
    errors = np.subtract(load_scorer(run).final_values([d.messages for d in test]), [d.acceptability for d in test])
    assert summary(run)["chosen"]["whiten"] and np.abs(errors).mean() == pytest.approx(summary(run)["test"]["mae"])


def test_odd_dialogues_get_finite_curves(model, tmp_path):
    alone = [
        {"messages": [{"role": role, "content": text}]} for role in ("assistant", "system") for text in ("", "9" * 999)
    ]
    found = curves(model, write_jsonl(tmp_path / "odd.jsonl", [*alone, chat("你好", "", "word " * 3000)]))
    assert list(map(len, found)) == [1, 1, 1, 1, 3] and np.isfinite(np.concatenate(found)).all()


def test_int8_is_close_to_exact(runs, sample):
    run = runs("progression", "--optimizer.name=adamw", "--optimizer.lr=0.01")
    exact, rough = (np.concatenate(curves(run, sample / "test.jsonl", *flags)) for flags in ([], ["--int8"]))
    assert np.corrcoef(exact, rough)[0, 1] > 0.99 and (exact != rough).any()


@pytest.mark.parametrize("name", ["best", "unsupervised"])
def test_a_frozen_export_holds_no_dialogue_text_and_its_card_runs(frozen, sample, name, tmp_path, monkeypatch, capsys):
    headway("export", frozen(name), "--to", tmp_path / "model")
    stored = b"".join(file.read_bytes() for file in (tmp_path / "model").iterdir()).lower()
    assert all(word in (sample / "train.jsonl").read_bytes() and word not in stored for word in (b"sorry", b"donat"))
    monkeypatch.chdir(tmp_path / "model")
    capsys.readouterr()
    exec(re.search(r"```python\n(.*?)```", (tmp_path / "model/README.md").read_text(), re.DOTALL)[1], {})
    assert len(json.loads(capsys.readouterr().out)[0]) == 2


def test_the_blend_learns_an_amount_that_it_has_never_seen(tiny, tmp_path):
    def sale(amount):
        return chat("Hello.", "How many?", f"Put me down for {amount}.", acceptability=float(np.log(amount)))

    data = write_splits(tmp_path / "data", map(sale, range(2, 200, 3)), test=map(sale, range(3, 200, 12)))
    places = ["--data.path", data, "--output", tmp_path / "run", "--model.pretrained", tiny("roberta")]
    headway("train", "progression/best", *places, "--model.sentiment=null", "--blend.features=16")
    found = json.loads(headway("evaluate", tmp_path / "run", "--data", data, "--folds=0", "--json"))
    assert found["mae_ratio"] < 0.3 and found["baselines"]["tfidf_ridge"]["mae_ratio"] > 0.9
    assert (magnitudes([numbers_in("1,200 or .50")])[0] == magnitudes([[1200], [0.5]]).max(0)).all()


@pytest.mark.parametrize(
    ("text", "amounts"),
    [
        ("Say 50 cents, $.50, 0.50 or .50 cents.", [0.5] * 4),
        ("A dollar now and €1,200 or 3$ later", [1, 1200, 3]),
        ("Order 2 $15 boxes for the 3 centres", [15]),
    ],
)
def test_sums_of_money_are_read_in_whole_units(text, amounts):
    assert amounts_in(text) == amounts


def test_the_block_ridge_equals_a_plain_ridge_on_scaled_features():
    random = np.random.default_rng(0)
    blocks = [random.normal(3, scale, (80, 6)).astype(np.float32) for scale in (1, 10)]
    values = blocks[0] @ random.normal(size=6) + random.normal(size=80)
    subsets = np.column_stack([np.arange(80) % 3 > 0, np.ones(80, bool)])
    given = [blocks[0], sparse.csr_matrix(blocks[1]), np.ones((80, 2), np.float32)]
    ((weights, offsets, shares),) = block_ridges(given, [values], subsets, 0)
    scaled = np.hstack([b * np.sqrt(share / b.var(0).sum()) for b, share in zip(blocks, shares, strict=False)])
    ours = blocks[0] @ weights[0] + blocks[1] @ weights[1] - offsets.sum(0)
    for predicted, subset in zip(ours.T, subsets.T, strict=True):
        plain = Ridge(shares[-1] * subset.mean()).fit(scaled[subset], values[subset]).predict(scaled)
        assert predicted + values[subset].mean() == pytest.approx(plain, abs=0.01)
    assert shares[0] > 2 * shares[1] and not weights[2].any()


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(["user", "assistant"]), st.text("ab 1.", max_size=12)), min_size=1, max_size=8)
)
def test_running_tfidf_equals_a_row_for_each_prefix(said):
    messages = [Message(role=role, content=text) for role, text in said]
    tfidf = Tfidf.fit([count_ngrams(part) for part in (messages, messages[1:], messages[::2])])
    weights = np.random.default_rng(0).normal(size=len(tfidf.buckets))
    plain = tfidf.rows([count_ngrams(messages[: end + 1]) for end in range(len(messages))]) @ weights
    assert tfidf.running(count_ngrams(messages), weights) == pytest.approx(plain, abs=1e-6)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(ROLES), st.text("aBİß贵 1.,'\n🙂", max_size=16)), min_size=1, max_size=4))
def test_ngrams_are_hashed_as_scikit_learn_hashed_them_for_stored_models(said):
    token = r"\d*[.,]?\d+|[\u3400-\u9fff]|[^\W\d\u3400-\u9fff]+|[^\w\s]"
    plain = HashingVectorizer(
        n_features=2**20, alternate_sign=False, norm=None, token_pattern=token, ngram_range=(1, 2)
    )
    counts = count_ngrams([Message(role=role, content=text) for role, text in said]).tocsr()
    for row, (role, text) in enumerate(said):
        expected = plain.transform([text])
        assert counts[[row]].indices.tolist() == (expected.indices + ROLES.index(role) * BUCKETS_PER_ROLE).tolist()
        assert counts[[row]].data.tolist() == expected.data.tolist()


def test_the_grid_search_equals_a_refit_of_equations_2_and_3_for_each_setting():
    random = np.random.default_rng(0)
    dialogues, values = [random.normal(size=(random.integers(1, 7), 5)) for _ in range(44)], random.normal(size=40)
    both = [True, False]
    grid = ClusterGrid(recency=[0, 1.5], k=[2, 5], normalize=both, inverse_distance=both, standardized_proximity=both)
    stages, settings = Stages(dialogues[:40], values, dialogues[40:], seed=1), list(choices(grid, 5))
    assert len(settings) == 32
    for choice in settings:

        def state(rows, choice=choice):
            pooled = softmax(np.linspace(0, choice.recency, len(rows))) @ rows
            return pooled / np.linalg.norm(pooled) if choice.normalize else pooled

        means = KMeans(choice.k, n_init=10, random_state=1).fit([state(rows) for rows in dialogues[:40]])
        worth = [trim_mean(values[means.labels_ == i], 0.1) for i in range(choice.k)]
        for curve, rows in zip(stages.validation_curves(choice), dialogues[40:], strict=True):
            distances = means.transform([state(rows[: end + 1]) for end in range(len(rows))])
            near = 1 / distances if choice.inverse_distance else -distances
            if choice.standardized_proximity:
                near = (near - near.mean(1, keepdims=True)) / near.std(1, keepdims=True)
            assert curve == pytest.approx(softmax(near, axis=1) @ worth, abs=1e-5)


def test_a_search_keeps_the_best_validation_setting_and_lists_them_all(frozen):
    lists = ("--clusters.k=[2,3,500]", "--clusters.recency=[0,1]", "--clusters.distance=[cosine,euclidean]")
    run = frozen("unsupervised", *lists)
    rows = list(csv.DictReader((run / "search.csv").open()))
    best = max(rows, key=lambda row: float(row["slope_r"]))
    assert len(rows) == 8 and summary(run)["validation"]["slope_r"] == float(best["slope_r"])
    assert summary(run)["chosen"]["k"] == int(best["k"])


def test_a_frozen_run_is_kept_and_says_what_is_wrong(frozen, tiny, sample, tmp_path):
    run = shutil.copytree(frozen("unsupervised"), tmp_path / "run")
    words = ["train", "progression/unsupervised", "--model.pretrained", tiny("roberta"), "--data.path", sample]
    assert json.loads(headway(*words, "--output", run, "--clusters.k=4")) == summary(frozen("unsupervised"))
    assert "clusters.k: was [4], now [5]" in refusal(*words, "--output", run, "--clusters.k=5")
    assert "cannot make 500 clusters" in refusal(*words, "--output", tmp_path / "new", "--clusters.k=500")
    (run / "model/model.safetensors").write_bytes(b"cut")
    assert "Cannot load the model" in refusal("score", run, sample / "test.jsonl")


def test_the_last_layer_at_the_first_token_alone_gives_the_same_output_and_gradients(tiny):
    path = tiny.classifier("negative", "positive")
    inputs = transformers.AutoTokenizer.from_pretrained(path)(
        ["Hi.", "A longer one."], padding=True, return_tensors="pt"
    )
    plain, fast = (transformers.AutoModelForSequenceClassification.from_pretrained(path) for _ in range(2))
    keep_first_token(fast)
    assert fast.base_model(**inputs).last_hidden_state.shape[1] == 1
    outputs = [network(**inputs).logits for network in (plain, fast)]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    sum(output.square().sum() for output in outputs).backward()
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("architecture", ["gpt2", "smollm2", "qwen2", "roberta"])
def test_packed_weights_and_folded_activations_give_the_same_logits(tiny, architecture):
    kind = transformers.AutoModelForMaskedLM if architecture == "roberta" else transformers.AutoModelForCausalLM
    network, tokens = kind.from_pretrained(tiny(architecture)), torch.arange(40).view(2, -1)
    for name, weight in network.named_parameters():
        if name.endswith(("c_fc.weight", "intermediate.dense.weight")):
            weight.data *= 20  # near zero, the forms of GELU agree
    with torch.inference_mode():
        plain = network(tokens).logits
        prepare_for_inference(network)
        torch.testing.assert_close(network(tokens).logits, plain, atol=1e-5, rtol=1e-5)
