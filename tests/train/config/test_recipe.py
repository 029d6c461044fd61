import inspect
import re

import pytest
from pytorch_lightning import Trainer

from headway.core.errors import HeadwayError
from headway.models.settings import OptimizerSettings
from headway.train import families
from headway.train.config.family import LightningFamily
from headway.train.config.recipe import SHIPPED, is_recipe, load_recipe, shipped_names
from headway.train.config.settings import UNSUPPORTED_TRAINER_KEYS, TrainerSettings
from support.commands import headway, refusal, summary

FAMILIES = [name for name, family in families.FAMILIES.items() if isinstance(family, LightningFamily)]
TRAINED_ELSEWHERE = "/(small|best|unsupervised)|progression/deal|preference/|reinforce/|responder/.*[.]5b"


def test_every_family_has_a_small_recipe_and_each_opens_with_its_line_of_help_and_its_command():
    usage = headway("train", "--help")
    assert {f"{family}/small" for family in FAMILIES} <= set(shipped_names())
    for name in shipped_names():
        assert re.search(rf"^  {name} +\w.{{20,75}}\.$", usage, re.MULTILINE), name
        assert re.match(
            rf"(# .*\n)*?# (headway |accelerate launch -m headway\.)train {name}\n",
            (SHIPPED / f"{name}.yaml").read_text(),
        )


@pytest.mark.parametrize(
    "name",
    [name for name in shipped_names() if not re.search(TRAINED_ELSEWHERE, name)],
)
def test_a_full_size_recipe_trains_a_tiny_model_of_its_architecture(name, tiny, runs, corpus, tmp_path):
    pretrained = load_recipe(name).model.pretrained
    kinds = {"FacebookAI/roberta-": "roberta", "microsoft/DialoGPT-": "gpt2", "Qwen/Qwen2.5-": "qwen2"}
    if pretrained == load_recipe("adapt/roberta-large").output:
        model = runs("adapt")
    elif pretrained.startswith("scratch:"):
        model = "scratch:1x32"
    else:
        (model,) = (tiny(kind) for prefix, kind in kinds.items() if pretrained.startswith(prefix))
    brief = ["--trainer.max_steps=3", *(["--data.generated_plans=2"] if "planner" in name else [])]
    brief += ["--data.threshold=0.5"] * ("intent" in name)
    brief += ["--data.batch_size=4"] * pretrained.startswith("scratch:")  # An epoch would have only two steps.
    headway("train", name, "--model.pretrained", model, "--data.path", corpus, "--output", tmp_path, *brief)
    result = summary(tmp_path)
    assert result["steps"] == 3 and result["validation"]["loss"] != result["untrained"]["loss"]


def test_the_papers_settings():
    for name in ("roberta-base", "roberta-large", "roberta-large-adapted"):
        recipe = load_recipe(f"progression/{name}")
        assert (recipe.optimizer.name, recipe.optimizer.lr, recipe.trainer.max_epochs) == ("adamw", 3e-5, 30)
    recipe = load_recipe("generator/dialogpt-large")
    assert (recipe.optimizer.lr, recipe.trainer.max_epochs) == (5e-5, 6) and recipe.early_stopping.patience


def test_overrides_keep_their_types():
    words = "--output 007 --optimizer.lr=1e-4"
    words += " --trainer.limit-val-batches 1 --trainer.limit_test_batches 1.0 --trainer.precision 32"
    recipe = load_recipe(
        "planner/small", [*words.split(), "--model.lora", "{rank: 4, targets: [q_proj]}", "--data.goal", "Sell: now"]
    )
    assert (recipe.output, recipe.optimizer.lr, recipe.data.goal, recipe.trainer.precision) == (
        "007",
        1e-4,
        "Sell: now",
        "32-true",
    )
    assert [type(recipe.trainer.limit_val_batches), type(recipe.trainer.limit_test_batches)] == [int, float]
    assert recipe.model.lora.model_dump() == {"rank": 4, "alpha": 32, "dropout": 0, "targets": ["q_proj"]}
    assert load_recipe("planner/small", ["--model.lora", "null"]).model.lora is None


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--optimiser.lr 1", "Did you mean 'optimizer.lr'"),
        ("--trainer.max_epoch 1", "Did you mean 'trainer.max_epochs'"),
        ("--batch_size 1", "Did you mean 'data.batch_size'"),
        ("--trainer.learning_rate 1", "Did you mean 'optimizer.lr'"),
        ("--data.mask_probability 0.1", "a planner recipe has no key"),
        ("--trainer.strategy ddp", "flags of `accelerate launch`"),
        ("--data.batch_size 0", "data.batch_size: Input should be greater than 0"),
        ("--trainer.max_epochs -1", "set max_epochs or max_steps"),
        ("--seed", "--seed needs a value"),
        ("seed=1", "An override is written"),
    ],
)
def test_a_wrong_override_says_what_was_meant(words, message):
    with pytest.raises(HeadwayError, match=re.escape(message)):
        load_recipe("planner/small", words.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: planner/small\nmodel:\n  lora:\n    rnak: 8\n", "line 4: .*Did you mean 'model.lora.rank'"),
        ("extends: planner/small\nseed: 1\nseed: 2\n", "line 3: 'seed' is set twice"),
        ("extends: planner/small\n\ndata:\n  batch_size: many\n", "line 4: data.batch_size: .*valid integer"),
        ("extends: planner/small\ndata:\n\tpath: x\n", "line 3: invalid YAML"),
        ("extends: planner/small\nseed: !!python/object/apply:os.getpid []\n", "line 2: invalid YAML"),
        ("extends: mine.yaml\n", "in a circle"),
        ("family: planner\ndata: {path: x}\n", "model: Field required"),
        ("data: &loop {a: *loop}\n", "nested more deeply"),
        ("", "must be a YAML mapping"),
    ],
)
def test_a_wrong_file_is_named_with_its_line(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(HeadwayError, match=rf"mine\.yaml.*{message}"):
        load_recipe(str(tmp_path / "mine.yaml"))


def test_a_file_extends_a_shipped_recipe(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "extends: planner/small\nModel:\n  lora: {rank: 8}\ntrainer:\n", encoding="utf-8-sig", newline="\r\n"
    )
    recipe, base = load_recipe(str(tmp_path / "mine.yaml")), load_recipe("planner/small")
    assert (recipe.model.lora.rank, recipe.model.pretrained, recipe.output) == (
        8,
        base.model.pretrained,
        "checkpoints/mine",
    )
    assert recipe.trainer == base.trainer


def test_a_hub_id_is_taken_for_a_recipe_only_if_shipped_recipes_begin_like_it():
    assert is_recipe("planner/smal") and is_recipe("mine.YML")
    assert not is_recipe("someone/model") and not is_recipe("blend/model")


def test_each_of_lightnings_arguments_is_taken_or_refused_with_a_reason():
    assert set(inspect.signature(Trainer).parameters) == {*TrainerSettings.model_fields, *UNSUPPORTED_TRAINER_KEYS}


def test_the_learning_rate_warms_up_and_falls():
    rates = [OptimizerSettings(lr=1, warmup=1 / 3).rate(step, 6) for step in range(6)]
    assert rates == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert OptimizerSettings(lr=1, schedule="cosine").rate(5, 10) == pytest.approx(0.5)


def test_errors_call_a_responder_a_responder(runs, corpus):
    assert "a responder recipe has no key" in refusal("train", "responder/small", "--data.batchsize=1")
    assert "of the responder family" in refusal("compare", "responder/small", "progression/best", "--data", corpus)
    responder = runs("planner", "--data.plans=false", "--data.system_prompt=You speak for Plumtree.")
    assert "of the responder family" in refusal("score", responder, corpus / "test.jsonl")


def test_a_recipes_corpus_may_be_in_the_home_folder(corpus, monkeypatch):
    monkeypatch.setenv("HOME", str(corpus.parent))
    assert load_recipe("responder/small", [f"--data.path=~/{corpus.name}"]).corpus().folder == corpus
