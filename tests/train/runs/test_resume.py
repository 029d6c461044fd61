"""Stopping a run in every way, and running the same command again."""

import csv
import json
import random
import resource
import shutil
import signal
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
import torch
from filelock import FileLock

from headway.core.errors import HeadwayError
from headway.models.families.base import DialogueModule
from headway.train.runs.checkpoint_store import CheckpointStore
from support.commands import BIN, STRATEGIES, assert_same_run, finish, headway, launcher, refusal, spawn, start, summary
from support.tracking import wandb_records
from support.weights import retrain

slow = pytest.mark.slow
STEPS_AN_EPOCH = 4
# Dropout, Adam's state, a falling rate, and early stopping that goes back to earlier weights.
RESTLESS = (
    *("--model.dropout=0.1", "--optimizer.name=adamw", "--optimizer.lr=3e-3", "--checkpoint.every_steps=1"),
    *("--trainer.max_epochs=20", "--early_stopping.patience=6"),
)


@pytest.fixture
def interrupted(monkeypatch):
    """Train in this process until Ctrl-C arrives during `step`."""

    def train(words, step):
        original = DialogueModule.training_step

        def training_step(self, batch, index):
            if self.global_step == step:
                raise KeyboardInterrupt
            return original(self, batch, index)

        handler = signal.getsignal(signal.SIGINT)
        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
            patch.setattr(DialogueModule, "training_step", training_step)
            headway("train", *words)
        signal.signal(signal.SIGINT, handler)

    return train


def curves(run):
    """The rows of a run's curves, but for those that depend on the machine."""
    rows = csv.reader((run / "curves.csv").read_text().splitlines())
    return [row for row in rows if row[2] not in ("tokens_per_second", "peak_memory_gib")]


def checkpoints(run):
    return sorted((run / "checkpoints").glob("step-*"))


@pytest.mark.parametrize(
    ("family", "more"),
    [
        ("progression", ()),
        ("progression", ("--trainer.val_check_interval=3",)),
        ("adapt", ("--trainer.max_steps=10", "--trainer.val_check_interval=0.5")),
        ("planner", ("--trainer.max_steps=6", "--trainer.limit_train_batches=2")),
    ],
)
def test_resuming_after_every_single_step_gives_the_uninterrupted_run(
    arguments, runs, interrupted, tmp_path, family, more
):
    reference, words = runs(family, *RESTLESS, *more), arguments(family, tmp_path, *RESTLESS, *more)
    steps = summary(reference)["steps"]
    for step in sorted({*range(1, min(steps, 10)), steps - 2, steps - 1}):
        interrupted(words, step)
        assert checkpoints(tmp_path)[-1].name == f"step-{step:08d}" and len(checkpoints(tmp_path)) <= 2
    headway("train", *words)
    assert_same_run(tmp_path, reference, tolerance=0)
    assert curves(tmp_path) == curves(reference)


def test_curves_and_a_lightning_logger_hold_each_step_once_after_a_resume(arguments, runs, interrupted, tmp_path):
    logger = "{class_path: lightning.pytorch.loggers.CSVLogger, init_args: {name: my-secret}}"
    words = arguments("progression", tmp_path, "--checkpoint.every_steps=2", "--trainer.logger", logger)
    interrupted(words, 3)  # Step 3 is recorded, and the checkpoint is of step 2.
    assert curves(tmp_path)[-1][0] == "3"
    with (tmp_path / "curves.csv").open("a") as file:
        file.write("2,train,loss,1")
    headway("train", *words)
    assert curves(tmp_path) == curves(runs("progression"))
    losses = [float(value) for _, split, metric, value in curves(tmp_path) if (split, metric) == ("train", "loss")]
    assert len(losses) == STEPS_AN_EPOCH and losses[-1] == summary(tmp_path)["last_train_loss"]
    with (tmp_path / "my-secret/version_1/metrics.csv").open() as file:
        assert [float(row["train/loss"]) for row in csv.DictReader(file) if row["train/loss"]] == losses
    assert "my-secret" not in (tmp_path / "run.json").read_text() + (tmp_path / "model/headway.json").read_text()
    loss_panel = ElementTree.parse(tmp_path / "curves.svg").find("{*}g")
    assert loss_panel.find("{*}text").text == "loss"
    assert [len(line.get("points").split()) for line in loss_panel.findall("{*}polyline")] == [4, 2, 1]


def test_a_resumed_run_is_the_same_wandb_run(arguments, interrupted, tmp_path):
    words = arguments("progression", tmp_path, "--checkpoint.every_steps=1", "--wandb.mode=offline")
    interrupted(words, 2)
    headway("train", *words)
    identity = json.loads((tmp_path / "run.json").read_text())["id"]
    assert [file.name for file in tmp_path.glob("wandb/offline-run-*/*.wandb")] == [f"run-{identity}.wandb"] * 2
    # On upload, W&B numbers an attempt's rows after those of the earlier ones only if it may resume.
    second = max(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert next(record.run for record in wandb_records(second) if record.HasField("run")).resume


def test_a_lora_checkpoint_loads_with_weights_only_and_holds_no_frozen_weights(arguments, interrupted, tmp_path):
    interrupted(arguments("planner", tmp_path, "--checkpoint.every_minutes=1e-9"), 2)
    state = torch.load(checkpoints(tmp_path)[-1] / "state", weights_only=True)
    assert state["global_step"] == 2 and state["state_dict"] and all("lora_" in name for name in state["state_dict"])


@pytest.mark.parametrize("damage", ["state", "manifest.json"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(arguments, runs, interrupted, tmp_path, capsys, damage):
    words = arguments("progression", tmp_path, *RESTLESS)
    interrupted(words, 6)
    file = checkpoints(tmp_path)[-1] / damage
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content if damage == "state" else content[:20])
    headway("train", *words)
    assert f"Resuming from {tmp_path / 'checkpoints/step-00000005'}" in capsys.readouterr().err
    assert_same_run(tmp_path, runs("progression", *RESTLESS), tolerance=0)


@pytest.mark.parametrize("manifest", ["{}", "[]", '{"format_version": 1, "files": {}}'])
def test_a_manifest_that_lacks_its_keys_is_damaged_but_a_later_releases_is_kept(tmp_path, manifest):
    store = CheckpointStore(tmp_path)
    for step in (1, 2):
        store.draft(step).parent.mkdir()
        store.draft(step).write_text("state")
        store.commit(step, None, "single", 1, keep=2)
    older, newer = store.folders()
    (newer / "manifest.json").write_text('{"format_version": 2}')
    with pytest.raises(HeadwayError, match="Upgrade Headway"):
        store.resume_point("single", 1)
    (newer / "manifest.json").write_text(manifest)
    assert store.resume_point("single", 1) == older / "state"


def test_a_run_resumes_on_its_moved_base_but_not_on_other_weights(
    arguments, tiny, interrupted, tmp_path, monkeypatch, capsys
):
    def words(base):
        return arguments("generator", tmp_path / "run", "--model.pretrained", base, "--checkpoint.every_steps=1")

    base = shutil.copytree(tiny("gpt2"), tmp_path / "base")
    interrupted(words(base), 2)
    moved = shutil.copytree(base, tmp_path / "moved")
    retrain(base)
    assert f"{base} holds other weights" in refusal("train", *words(base))
    with monkeypatch.context() as patch:  # A model on the Hub cannot be compared until it has been downloaded.
        patch.setattr("headway.train.runs.run_folder.weights_digest", lambda _: None)
        assert f"{base} holds other weights" in refusal("train", *words(base))
    capsys.readouterr()
    headway("train", *words(moved))
    assert "Resuming from" in capsys.readouterr().err


def test_a_changed_recipe_or_corpus_is_not_resumed(arguments, corpus, interrupted, tmp_path):
    data, run = shutil.copytree(corpus, tmp_path / "data"), tmp_path / "run"
    interrupted(arguments("progression", run, *RESTLESS), 2)
    (data / "test.jsonl").write_text("")
    message = refusal("train", *arguments("progression", run, *RESTLESS, "--seed=1", "--data.path", data))
    assert "unfinished run" in message and "seed: was 0, now 1" in message and "test.jsonl has changed" in message
    assert "family: was progression, now adapt" in refusal("train", *arguments("adapt", run))
    for folder in checkpoints(run):
        (folder / "state").unlink()
    assert "Every checkpoint" in refusal("train", *arguments("progression", run, *RESTLESS))


def test_a_finished_run_and_other_peoples_files_are_never_overwritten(arguments, runs, tmp_path):
    run = shutil.copytree(runs("generator"), tmp_path / "run")
    written = {file: file.stat().st_mtime_ns for file in run.rglob("[!.]*")}
    assert json.loads(headway("train", *arguments("generator", run))) == summary(runs("generator"))
    assert "a finished run" in refusal("train", *arguments("generator", run, "--trainer.max_epochs=2"))
    assert written == {file: file.stat().st_mtime_ns for file in run.rglob("[!.]*")}
    assert "holds other files" in refusal("train", *arguments("generator", tmp_path))


def test_two_jobs_cannot_share_a_folder(arguments, tmp_path):
    with FileLock(tmp_path / ".lock"):
        assert "Another job is training" in refusal("train", *arguments("generator", tmp_path))


def test_a_loss_that_is_not_a_number_stops_the_run_and_spares_the_checkpoints(arguments, tmp_path):
    message = refusal("train", *arguments("progression", tmp_path, "--optimizer.lr=1e8", "--checkpoint.every_steps=1"))
    assert "Lower optimizer.lr" in message and not (tmp_path / "summary.json").exists()
    state = torch.load(checkpoints(tmp_path)[-1] / "state", weights_only=True)["state_dict"]
    assert all(weight.isfinite().all() for weight in state.values())


def command(strategy, words):
    return (
        [BIN / "headway", "train", *words]
        if strategy == "single"
        else [*launcher(*STRATEGIES[strategy]), "-m", "headway.train", *words]
    )


def wait_for(job, *paths):
    """Return the job's processes, stopped, at the moment that one of the paths appears."""
    deadline = time.monotonic() + 300
    while not (Path(job.args[job.args.index("--output") + 1]) / "run.json").exists():
        assert job.poll() is None and time.monotonic() < deadline, finish(job, check=False).stderr
        time.sleep(0.05)
    while not any(path.exists() for path in paths):
        assert job.poll() is None and time.monotonic() < deadline, finish(job, check=False).stderr
        time.sleep(0.0005)
    parent = psutil.Process(job.pid)
    parent.suspend()
    processes = [*parent.children(), parent]
    for process in processes:
        process.suspend()
    return processes


def signal_all(processes, *signals):
    for number in signals:
        for process in processes:
            process.send_signal(number)


def killed_at(strategy, words, run, step, moment):
    """Kill every process while the checkpoint of `step` is written, or seconds after. Say if a write was cut."""
    job, folder = start(*command(strategy, words)), run / "checkpoints"
    whole, draft = folder / f"step-{step:08d}", folder / f".step-{step:08d}.partial"
    processes = wait_for(job, whole, *([draft] if moment == "in the write" else []))
    if moment != "in the write":
        signal_all(processes, signal.SIGCONT)
        time.sleep(moment)
    signal_all(processes, signal.SIGKILL)
    finish(job, check=False)
    assert not (run / "summary.json").exists()
    return any(folder.glob(".step-*.partial"))


@pytest.mark.parametrize(
    ("strategy", "kills", "seed"),
    [
        ("single", 2, 0),
        *(pytest.param(strategy, 5, seed, marks=slow) for strategy in ("single", "ddp") for seed in (1, 2)),
        *(pytest.param(strategy, 2, 3, marks=slow) for strategy in ("zero1", "zero2", "zero3", "fsdp")),
    ],
)
def test_kill_9_at_random_moments(arguments, runs, tmp_path, strategy, kills, seed):
    reference, run = tmp_path / "reference", tmp_path / "run"
    if strategy == "single":
        reference = runs("progression", *RESTLESS)
    else:
        spawn(*command(strategy, arguments("progression", reference, *RESTLESS)))
    result, words, generator = summary(reference), arguments("progression", run, *RESTLESS), random.Random(seed)
    assert result["best_step"] < result["steps"] < 20 * STEPS_AN_EPOCH
    epochs = sorted(generator.sample(range(result["steps"] // STEPS_AN_EPOCH - 1), kills))
    cut_writes = 0
    for number, epoch in enumerate(epochs):
        last_batch = (epoch + 1) * STEPS_AN_EPOCH - 1
        step, moment = [
            (last_batch - generator.randrange(3), "in the write"),
            (last_batch, 0),
            (last_batch - 2, generator.uniform(0, 0.1)),
        ][number % 3]
        done = max((int(folder.name[5:]) for folder in checkpoints(run)), default=0)
        cut_writes += killed_at(strategy, words, run, max(step, done + 1), moment)
    print(f"{kills} kills, {cut_writes} of them inside a checkpoint write")
    assert "Resuming from" in spawn(*command(strategy, words)).stderr
    assert_same_run(run, reference, tolerance=0 if strategy == "single" else 1e-6)


def test_sigterm_to_one_process_saves_on_all_and_one_process_can_resume(arguments, runs, tmp_path):
    long = ("--trainer.max_epochs=12", "--early_stopping.patience=null", "--optimizer.lr=0.02")
    words = arguments("progression", tmp_path, *long)
    job = start(*command("ddp", words))
    processes = wait_for(job, tmp_path / "checkpoints/best-00000004.safetensors")
    next(process for process in processes if process.environ().get("RANK") == "1").terminate()
    signal_all(processes, signal.SIGCONT)
    assert "Stopped by SIGTERM" in finish(job, check=False).stderr and len(checkpoints(tmp_path)) == 1
    headway("train", *words)
    assert_same_run(tmp_path, runs("progression", *long))


@slow
@pytest.mark.parametrize("strategy", ["ddp", "zero3", "fsdp"])
def test_a_dead_process_stops_the_others_and_a_lora_run_resumes(arguments, runs, tmp_path, strategy):
    long = ("--trainer.max_epochs=3", "--optimizer.name=adamw", "--optimizer.eps=1", "--checkpoint.every_steps=2")
    words = arguments("planner", tmp_path, *long)
    job = start(*command(strategy, words))
    processes = wait_for(job, tmp_path / "checkpoints/step-00000006")
    next(process for process in processes if process.environ().get("RANK") == "1").kill()
    signal_all([process for process in processes if process.is_running()], signal.SIGCONT)
    done = finish(job, check=False, timeout=120)
    assert done.returncode and "Another process of this run has died" in done.stderr
    if strategy != "ddp":
        assert "can only be resumed with" in refusal("train", *words)
    # FSDP's checkpoints can be cut for another number of processes.
    flags = launcher(*STRATEGIES[strategy], processes=3 if strategy == "fsdp" else 2)
    assert "Resuming from" in spawn(*flags, "-m", "headway.train", *words).stderr
    assert_same_run(tmp_path, runs("planner", *long))


@pytest.mark.parametrize("strategy", ["single", *(pytest.param(name, marks=slow) for name in ("ddp", "zero2", "fsdp"))])
def test_a_full_disk_stops_the_run_with_the_cause_and_spares_the_checkpoints(arguments, runs, tmp_path, strategy):
    long = (
        "--trainer.max_epochs=5",
        "--optimizer.lr=0.02",
        "--early_stopping.patience=null",
        "--checkpoint.every_steps=1",
    )
    words = arguments("progression", tmp_path, *long)
    job = start(*command(strategy, words))
    processes = wait_for(job, tmp_path / "checkpoints/step-00000005")
    for process in processes:  # from here on, no file can grow past 20 kB
        process.rlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    signal_all(processes, signal.SIGCONT)
    done = finish(job, check=False, timeout=120)
    assert done.returncode and "Free some disk space" in done.stderr
    again = spawn(*command(strategy, words)).stderr
    assert "Resuming from" in again and "damaged" not in again
    assert_same_run(tmp_path, runs("progression", *long))
