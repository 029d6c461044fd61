"""Running one side of a comparison in a process of its own, for its time, start-up and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import DEFAULT, patch

# Both sides get the huge pages that Headway turns on.
ENVIRONMENT = {"THP_MEM_ALLOC_ENABLE": "1", **os.environ, "WANDB_MODE": "disabled"}
_SHORTEST_SECONDS = 1e-3  # In a rehearsal, noise can make a difference of two times negative.


@dataclass
class Timing:
    """One side of a comparison.

    Attributes:
        seconds: The time of the work alone.
        start_up: The rest of its process's time: importing, loading and saving.
        memory: Its process's peak, in GiB.
        result: What it returned or printed.
        flops: The operations in the matrix products of the timed work, where they were counted.
        scaled: Whether `seconds` was scaled up from a sample.
    """

    seconds: float
    start_up: float
    memory: float
    result: Any = None
    flops: float = 0
    scaled: bool = False

    def of_work(self, seconds):
        """Count only so many of the process's seconds as work, and the rest as start-up."""
        return replace(self, seconds=seconds, start_up=self.seconds + self.start_up - seconds)


@dataclass
class Row:
    """A row of the table. `steps` has a timing for each further optimisation, and `agreement` is the row's notes."""

    work: str
    input: str
    goal: float | None
    peer: Timing | None
    api: Timing | None
    cli: Timing | None
    agreement: str = ""
    steps: dict[str, Timing] = field(default_factory=dict)


def finish(process):
    """Wait for a process, and return its peak GiB."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)


def python(*words):
    """Run Python with these arguments. The whole run counts as work, and the result is its standard output."""
    with tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, *map(str, words)]
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=ENVIRONMENT)
        output = process.stdout.read()
        memory = finish(process)
        if process.returncode:
            errors.seek(0)
            raise RuntimeError(errors.read()[-3000:] or f"A process ended with status {process.returncode}.")
    return Timing(time.perf_counter() - started, 0, memory, output)


def headway(*words):
    return python("-m", "headway.cli", *words)


def beyond_idle(run, idle):
    """Count as work what a command took beyond `idle`, which is the same command on next to no input."""
    return run.of_work(max(run.seconds - idle.seconds, _SHORTEST_SECONDS))


def in_child(function, without=None, **arguments):
    """Call MODULE.FUNCTION in a new process. It takes a Stopwatch, and then the arguments, which go through JSON.

    `without` switches optimisations off by giving names other values. None makes a function do nothing.
    """
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump([function, without or {}, arguments], file, default=str)
        file.flush()
        run = python(__file__, file.name)
    found = json.loads(run.result)
    return replace(run, result=found["result"], flops=found["flops"]).of_work(found["seconds"])


class Stopwatch:
    """Adds up the time in its blocks, and the operations of the products that oneDNN does in them."""

    def __init__(self):
        import torch

        self.seconds = 0.0
        self.flops = 0
        self._started = None
        for library, name in ((torch.ops.mkldnn, "_linear_pointwise"), (torch.ops.onednn, "qlinear_pointwise")):
            if hasattr(library, name):
                setattr(library, name, self._counting(getattr(library, name)))

    def _counting(self, product):
        def counting(x, *more):
            output = product(x, *more)
            if self._started is not None:
                self.flops += 2 * x.numel() * output.shape[-1]
            return output

        return counting

    def __enter__(self):
        self._started = time.perf_counter()

    def __exit__(self, *_):
        if self._started is not None:
            self.seconds += time.perf_counter() - self._started
            self._started = None

    def beyond_idle(self, work, idle):
        """Time a call that loads its own models, less the same call on next to no input, and return its result."""
        idle()  # This one also imports what the call needs.
        started = time.perf_counter()
        idle()
        loading = time.perf_counter() - started
        with self:
            result = work()
        self.seconds = max(self.seconds - loading, _SHORTEST_SECONDS)
        return result


def product_rate(size, dtype, device="cpu"):
    """Return the operations a second of a large product, by the fastest library."""
    import torch

    from headway.models.kernels.linear import product

    matrix = torch.randn(size, size, dtype=dtype, device=device)

    def rate():
        started = time.perf_counter()
        sum(product(matrix, matrix)[0, 0] for _ in range(10)).item()
        return 10 * 2 * size**3 / (time.perf_counter() - started)

    return max(rate() for _ in range(20))


def _child(function, without, arguments):
    from headway.core.host_memory import tune_allocation

    tune_allocation()
    module, name = function.split(".")
    with redirect_stdout(sys.stderr), ExitStack() as patches:
        for target, value in without.items():
            patches.enter_context(patch(f"headway.{target}", DEFAULT if value is None else value))
        watch = Stopwatch()
        result = getattr(import_module(module), name)(watch, **arguments)
    print(json.dumps({"seconds": watch.seconds, "flops": watch.flops, "result": result}))


if __name__ == "__main__":
    _child(*json.loads(Path(sys.argv[1]).read_text()))
