"""Running Headway's commands, in this process or in new ones, and reading what they wrote."""

import io
import json
import os
import socket
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import psutil
import pytest
from safetensors.torch import load_file

from headway.cli.main import main

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
FAMILIES = ("adapt", "progression", "intent", "generator", "planner")  # those that learn from the sample as it is
STRATEGIES = {
    "ddp": ["--multi_gpu"],
    "zero1": ["--use_deepspeed", "--zero_stage=1"],
    "zero2": ["--use_deepspeed", "--zero_stage=2"],
    "zero3": ["--use_deepspeed", "--zero_stage=3"],
    "fsdp": ["--use_fsdp", "--fsdp_version=2"],
}


def headway(*words):
    """Run the CLI in this process and return its standard output."""
    with redirect_stdout(io.StringIO()) as output:
        main([str(word) for word in words])
    return output.getvalue()


def refusal(*words):
    """The message with which the CLI refuses these arguments."""
    with pytest.raises(SystemExit) as caught:
        headway(*words)
    assert str(caught.value.code).startswith("error: ")
    return caught.value.code


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launcher(*flags, processes=2, port=None):
    address = ["--main_process_ip=127.0.0.1", f"--main_process_port={port or free_port()}"]
    return [BIN / "accelerate", "launch", f"--num_processes={processes}", *address, *flags]


def start(*command, env=None, gpu=False, **options):
    hidden = {} if gpu else {"CUDA_VISIBLE_DEVICES": ""}
    environment = {k: str(v) for k, v in {**os.environ, **hidden, **(env or {})}.items() if v is not None}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([str(word) for word in command], env=environment, **pipes | options)


def finish(process, check=True, timeout=240):
    try:
        output, errors = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
        process.kill()
        pytest.fail(f"still running after {timeout} s:\n{process.communicate()[1][-6000:]}")
    assert not (check and process.returncode), errors[-6000:]
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def spawn(*command, check=True, **options):
    return finish(start(*command, **options), check)


def summary(run):
    return json.loads((run / "summary.json").read_text())


def weights(run):
    (file,) = (run / "model").glob("*.safetensors")
    return load_file(file)


def distance(first, second):
    assert first.keys() == second.keys()
    return max((first[name] - second[name]).abs().max().item() for name in first)


def assert_same_run(run, reference, tolerance=1e-5):
    assert distance(weights(run), weights(reference)) <= tolerance, run.name
    ours, theirs = summary(run), summary(reference)
    assert (ours["steps"], ours["best_step"], ours["train_tokens"]) == (
        theirs["steps"],
        theirs["best_step"],
        theirs["train_tokens"],
    )
    for key in ("untrained", "validation", "test"):
        assert ours[key] == pytest.approx(theirs[key], rel=1e-4), (run.name, key)
    assert [metrics["step"] for metrics in ours["history"]] == [metrics["step"] for metrics in theirs["history"]]


def write_jsonl(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def chat(*texts, **fields):
    """A dialogue in which the user speaks first, and the assistant always plans to ask."""
    plan = {"plan": {"acts": [{"act": "questioning_and_clarification"}]}}
    messages = [
        {"role": "assistant", "content": t, **plan} if i % 2 else {"role": "user", "content": t}
        for i, t in enumerate(texts)
    ]
    return {"messages": messages, **fields}


def write_splits(folder, train, validation=(), test=()):
    for split, records in (("train", train), ("validation", validation), ("test", test)):
        write_jsonl(folder / f"{split}.jsonl", records)
    return folder
