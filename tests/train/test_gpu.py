"""What only a CUDA device can show. `make gpu` runs these."""

import sys

import pytest
import torch

from support.commands import FAMILIES, ROOT, STRATEGIES, assert_same_run, launcher, spawn, summary

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
CUDA = ("--trainer.accelerator=cuda", "--trainer.precision=32-true")


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_fp32_on_a_gpu_equals_the_cpu(runs, family):
    """The planner's trees go through FlexAttention there."""
    assert_same_run(runs(family, *CUDA), runs(family), 1e-4)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize(
    "more",
    [
        "--trainer.precision=bf16-mixed",
        "--trainer.precision=16-mixed",
        "--model.activation_checkpointing=true",
        "--model.compile=true",
        "--model.quantize=true",
    ],
)
def test_each_gpu_option_learns_like_fp32(runs, more):
    ours = summary(runs("planner", *CUDA, "--trainer.precision=bf16-mixed", more))
    assert ours["validation"]["loss"] < ours["untrained"]["loss"]
    assert ours["validation"]["loss"] == pytest.approx(summary(runs("planner"))["validation"]["loss"], rel=0.05)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy_on_the_gpus_at_hand(arguments, runs, tmp_path, strategy):
    processes = min(2, torch.cuda.device_count())
    if processes == 1 and strategy in ("ddp", "fsdp"):
        pytest.skip("Accelerate starts this strategy only on two devices or more")
    words = arguments("planner", tmp_path, *CUDA)
    spawn(*launcher(*STRATEGIES[strategy], processes=processes), "-m", "headway.train", *words, gpu=True)
    assert_same_run(tmp_path, runs("planner"), 1e-4)


def test_the_gpu_benchmark_skips_without_one():
    assert spawn(sys.executable, ROOT / "benchmarks/gpu.py").stdout == "Skipped: there is no CUDA device.\n"
