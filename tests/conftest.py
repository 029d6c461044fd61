import json
import os
import tempfile
from pathlib import Path

import pytest

# Before any library reads them. Tests reach no service, and leave the user's caches and logins alone.
_HOME = tempfile.TemporaryDirectory(prefix="headway-tests-")
for _name in [
    name
    for name in os.environ
    if name.startswith(("WANDB_", "ACCELERATE_", "HF_TOKEN", "HEADWAY_MIRROR", "HEADWAY_API", "OPENAI_"))
]:
    del os.environ[_name]
os.environ.update(
    HF_HUB_OFFLINE="1",
    HF_HOME=f"{_HOME.name}/huggingface",
    HF_DATASETS_OFFLINE="1",
    HEADWAY_CACHE=f"{_HOME.name}/cache",
    WANDB_MODE="disabled",
    WANDB_ERROR_REPORTING="false",
    WANDB_CONFIG_DIR=f"{_HOME.name}/wandb",
    WANDB_CACHE_DIR=f"{_HOME.name}/wandb",
    NETRC=f"{_HOME.name}/netrc",
    OMP_NUM_THREADS="1",
    NUMBA_NUM_THREADS="1",  # or UMAP would raise the OpenMP thread count that PyTorch shares
    TOKENIZERS_PARALLELISM="false",
    GLOO_SOCKET_IFNAME="lo" if os.uname().sysname == "Linux" else "lo0",
)


def pytest_configure(config):
    """Only the GPU tests see a GPU. The others compare with fp32 on a CPU, so they must pass alike on any machine."""
    if not config.option.markexpr.startswith("gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from support.tiny import TinyModels

    return TinyModels(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """13, 5 and 3 of the sample's dialogues: numbers that neither a batch nor two processes divide."""
    from headway.datamodules.corpus import Corpus, write_corpus
    from headway.datamodules.preparation.prepare import prepare

    folder = tmp_path_factory.mktemp("corpus")
    manifest = prepare("sample", folder / "whole")
    splits = Corpus(folder / "whole").read()
    annotated = next(d for dialogues in splits.values() for d in dialogues if d.id == "support-01")
    others = {split: [d for d in dialogues if d is not annotated] for split, dialogues in splits.items()}
    chosen = {
        "train": [annotated, *others["train"][:12]],
        "validation": others["validation"][:5],
        "test": others["test"][:3],
    }
    write_corpus(folder / "small", chosen, manifest)
    return folder / "small"


@pytest.fixture(scope="session")
def arguments(tiny, corpus):
    """Arguments for a family's small recipe on a tiny model, with plain SGD, which shows a wrong gradient scale."""

    def arguments(family, output, *more, architecture=None):
        default = {"generator": "gpt2", "planner": "qwen2"}.get(family, "roberta")
        words = [
            *(
                f"{family}/small",
                "--model.pretrained",
                tiny(architecture or default),
                "--data.path",
                corpus,
                "--output",
                output,
            ),
            *("--data.batch_size=4", "--data.batch_tokens=300", "--model.dropout=0", "--trainer.max_epochs=1"),
            *("--optimizer.name=sgd", "--optimizer.lr=0.1", "--optimizer.warmup=0", "--trainer.gradient_clip_val=0"),
            "--trainer.accelerator=cpu",
            *(["--data.generated_plans=5", "--data.plan_tokens=4"] if family == "planner" else []),
            *(["--data.threshold=0.5"] if family == "intent" else []),
        ]
        return [str(word) for word in (*words, *more)]

    return arguments


@pytest.fixture(scope="session")
def runs(arguments, tmp_path_factory):
    """Finished runs, made when first asked for. Tests must not change them."""
    from support.commands import headway

    made = {}

    def run(family, *more, architecture=None):
        key = (family, more, architecture)
        if key not in made:
            made[key] = tmp_path_factory.mktemp(family) / "run"
            headway("train", *arguments(family, made[key], *more, architecture=architecture))
        return made[key]

    return run


@pytest.fixture(scope="session")
def sample(corpus):
    """The whole sample, prepared."""
    return corpus.with_name("whole")


@pytest.fixture(scope="session")
def frozen(tiny, sample, tmp_path_factory):
    """Finished runs of the progression recipes that fit over frozen encoders. Tests must not change them."""
    from support.commands import headway

    made = {}

    def run(name, *more):
        if (name, more) not in made:
            made[name, more] = tmp_path_factory.mktemp(name) / "run"
            sentiment = ["--model.sentiment", tiny.classifier("negative", "positive"), "--blend.features=64"]
            places = ["--model.pretrained", tiny("roberta"), "--data.path", sample, "--output", made[name, more]]
            headway(
                "train", f"progression/{name}", *places, *(sentiment if name == "best" else ["--clusters.k=4"]), *more
            )
        return made[name, more]

    return run


@pytest.fixture
def endpoint():
    from support.servers import ChatServer, serving

    server = ChatServer()
    with serving(server) as url:
        server.model = f"mock@{url}/v1"
        yield server


@pytest.fixture(scope="session")
def cards(tmp_path_factory):
    problems = ["My exams went badly.", "I moved and know nobody.", "最近工作压力很大。", "My cat ran away."]
    sources = ["ESconv", "MHP", "PsyQA", "ExTES"]
    path = tmp_path_factory.mktemp("cards") / "cards.json"
    path.write_text(json.dumps([{"id": 10 + i, "base": text, "source": sources[i]} for i, text in enumerate(problems)]))
    return path


@pytest.fixture
def real_corpora():
    if "HEADWAY_CORPORA" not in os.environ:
        pytest.skip("HEADWAY_CORPORA does not name a folder with the real corpora")
    return Path(os.environ["HEADWAY_CORPORA"])


@pytest.fixture(scope="session")
def deal(tmp_path_factory):
    """A prepared corpus of scripted Deal or No Deal negotiations."""
    from support.commands import headway
    from support.deal import write_scripted

    folder = tmp_path_factory.mktemp("deal")
    headway("prepare", "deal", "--source", write_scripted(folder / "files"), "--out", folder / "deal")
    return folder / "deal"


@pytest.fixture(scope="session")
def dealer(deal):
    """A generator that has learned that corpus from scratch, with its briefs and endings. Tests must not change it."""
    from support.commands import headway

    run = deal.with_name("generator")
    small = [
        "--model.pretrained=scratch:1x32",
        "--data.max_dialogues=240",
        "--data.batch_size=4",
        "--optimizer.lr=0.02",
    ]
    headway("train", "generator/deal", "--data.path", deal, "--output", run, *small, "--trainer.accelerator=cpu")
    return run
