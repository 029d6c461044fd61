"""A model is never put onto other weights than those that it was trained on."""

import json
import shutil

import pytest
import torch
from transformers import AutoModel, AutoModelForMaskedLM

from headway.models.loading.weights_digest import weights_digest
from support.commands import headway, refusal
from support.weights import retrain


def edit_json(file, edit):
    content = json.loads(file.read_text())
    edit(content)
    file.write_text(json.dumps(content))


def test_the_digest_follows_the_weights_and_not_how_they_are_stored(tiny, tmp_path):
    digest = weights_digest(str(tiny("roberta")))
    network = AutoModelForMaskedLM.from_pretrained(tiny("roberta"))
    network.save_pretrained(tmp_path / "shards", max_shard_size="20kB")
    (tmp_path / "pickled").mkdir()
    torch.save(network.state_dict(), tmp_path / "pickled/pytorch_model.bin")
    AutoModel.from_pretrained(tiny("roberta"), dtype=torch.bfloat16).save_pretrained(tmp_path / "headless in bf16")
    assert digest and [weights_digest(str(folder)) for folder in tmp_path.iterdir()] == [digest] * 3
    changed = shutil.copytree(tiny("roberta"), tmp_path / "changed")
    retrain(changed)
    assert weights_digest(str(changed)) not in (digest, None)


def test_a_hub_id_is_read_from_the_cache_at_its_latest_revision(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert weights_digest("someone/base") is None
    repository = tmp_path / "models--someone--base"
    (repository / "refs").mkdir(parents=True)
    for revision, architecture in [("a" * 40, "gpt2"), ("b" * 40, "qwen2")]:
        shutil.copytree(tiny(architecture), repository / "snapshots" / revision)
        (repository / "refs/main").write_text(revision)
        assert weights_digest("someone/base") == weights_digest(str(tiny(architecture))) is not None


def test_an_adapter_follows_its_moved_base_but_refuses_a_retrained_one(arguments, tiny, corpus, tmp_path):
    base, run = shutil.copytree(tiny("roberta"), tmp_path / "base"), tmp_path / "run"
    brief = ["--model.lora.rank=4", "--trainer.max_steps=1"]
    headway("train", *arguments("progression", run, "--model.pretrained", base, *brief))
    score = ["score", run, corpus / "test.jsonl"]
    scores = headway(*score)

    moved = base.rename(tmp_path / "moved")
    assert "base_model_name_or_path" in refusal(*score)
    edit_json(run / "model/adapter_config.json", lambda config: config.update(base_model_name_or_path=str(moved)))
    assert headway(*score) == scores

    retrain(moved)
    assert f"other weights than those that {moved} holds" in refusal(*score)
    assert "other weights" in refusal("export", run, "--merge", "--to", tmp_path / "merged")
    assert "other weights" in refusal("train", *arguments("progression", run, "--model.pretrained", moved, *brief))
    edit_json(run / "model/headway.json", lambda notes: notes.pop("base_weights"))  # Release 0.1.0 stored none.
    assert len(headway(*score).splitlines()) == 3


@pytest.mark.parametrize(
    ("name", "role"), [("best", "embedding"), ("best", "sentiment"), ("unsupervised", "embedding")]
)
def test_a_fitted_model_refuses_a_retrained_encoder(frozen, corpus, tmp_path, name, role):
    notes = shutil.copytree(frozen(name), tmp_path / "run") / "model/headway.json"
    encoder = shutil.copytree(json.loads(notes.read_text())["fitted"]["encoders"][role], tmp_path / "encoder")
    edit_json(notes, lambda content: content["fitted"]["encoders"].update({role: str(encoder)}))
    score = ["score", tmp_path / "run", corpus / "test.jsonl"]
    assert headway(*score)
    retrain(encoder)
    assert f"other weights than those that {encoder} holds" in refusal(*score)
