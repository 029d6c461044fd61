"""What a run sends to W&B, read back from the files of an offline run."""

import json

import pytest

from support.commands import BIN, launcher, read_jsonl, refusal, spawn, summary
from support.servers import serving
from support.tracking import wandb_records


def test_two_processes_without_a_login_make_one_offline_run_in_bf16(arguments, corpus, tmp_path):
    requests = []
    with serving(lambda request, _: requests.append(request.path) or (500, {})) as url:
        command = [
            *launcher("--multi_gpu", "--mixed_precision=bf16"),
            "-m",
            "headway.train",
            *arguments("planner", tmp_path, "--data.system_prompt", "You are Zebedee.", "--data.goal", "Sell quinces."),
        ]
        done = spawn(*command, env={"WANDB_MODE": None, "WANDB_BASE_URL": url})
    assert not requests and "recording offline" in done.stderr
    assert json.loads(done.stdout)["launch"] == {"strategy": "ddp", "processes": 2, "precision": "bf16-mixed"}
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    found = list(wandb_records(file))
    run = next(record.run for record in found if record.HasField("run"))
    assert run.run_id == json.loads((tmp_path / "run.json").read_text())["id"]
    assert {item.key: json.loads(item.value_json) for item in run.config.update}["optimizer"]["lr"] == 0.1
    rows = [
        {i.key or i.nested_key[0]: json.loads(i.value_json) for i in r.history.item}
        for r in found
        if r.HasField("history")
    ]
    steps = [row for row in rows if "train/loss" in row]
    assert [row["step"] for row in steps] == [1, 2, 3, 4]
    assert all(row["train/tokens_per_second"] > 0 and row["train/peak_memory_gib"] > 0 for row in steps)
    validation_losses = [row["validation/loss"] for row in rows if "validation/loss" in row]
    assert validation_losses[-1] == summary(tmp_path)["validation"]["loss"]
    sent = b"".join(record.SerializeToString() for record in found)
    assert not any(m["content"].encode() in sent for d in read_jsonl(corpus / "train.jsonl") for m in d["messages"])
    kept = b"".join(path.read_bytes() for path in file.parent.glob("files/*"))  # `wandb sync` uploads these too.
    assert b"Zebedee" not in sent + kept
    assert b"quinces" not in sent + kept


@pytest.mark.slow
def test_a_login_whose_server_is_down_falls_back_to_offline(arguments, tmp_path):
    """The command inherits this process's W&B service, as one that a notebook starts does."""
    import wandb

    wandb.init(mode="offline", dir=tmp_path.parent).finish()
    with serving(lambda *_: (503, {})) as url:
        environment = {"WANDB_MODE": None, "WANDB_BASE_URL": url, "WANDB_API_KEY": "0" * 40}
        done = spawn(BIN / "headway", "train", *arguments("generator", tmp_path), env=environment)
    assert "Could not start a W&B run online" in done.stderr and len(list(tmp_path.glob("wandb/offline-run-*"))) == 1


@pytest.mark.parametrize(
    ("logger", "cause"),
    [("Tensorboard", "cannot import"), ("pathlib.Path", "not a Lightning logger"), ("[{init_args: {}}]", "logger")],
)
def test_a_wrong_logger_is_refused(arguments, tmp_path, logger, cause):
    assert cause in refusal("train", *arguments("progression", tmp_path, "--trainer.logger", logger))
