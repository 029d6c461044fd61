"""What only a CUDA device can show. `make gpu` runs these."""

import os
import sys

import pytest
import torch

from headway.agents.rollouts import RolloutPlanner
from headway.models.decoding.search import Search
from headway.models.decoding.token_tree import TokenTree
from headway.models.settings import Sampling
from support.commands import FAMILIES, ROOT, STRATEGIES, assert_same_run, launcher, spawn, summary
from support.decoding import PROMPTS, finish, twins, wander
from support.gpu_path import stepping_aside

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
CUDA = ("--trainer.accelerator=cuda", "--trainer.precision=32-true")


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_fp32_on_a_gpu_equals_the_cpu(runs, family):
    """Steps are replayed as CUDA graphs there, and the planner's trees go through FlexAttention."""
    with stepping_aside() as messages:
        assert_same_run(runs(family, *CUDA), runs(family), 1e-4)
    assert not messages


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("family", ["adapt", "progression", "generator"])
def test_bf16_with_dropout_passes_its_own_checks_and_learns_like_fp32(runs, family):
    """The generator's trees go through FlashAttention."""
    with stepping_aside() as messages:
        ours = summary(runs(family, *CUDA, "--trainer.precision=bf16-mixed", "--model.dropout=0.1"))
    assert not messages
    assert ours["validation"]["loss"] == pytest.approx(summary(runs(family))["validation"]["loss"], rel=0.1)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("architecture", ["gpt2", "qwen2", "gemma2", "gemma3", "phi3", "olmo2", "qwen3_5"])
def test_decoding_on_a_gpu_gives_the_cpus_logits_and_text(tiny, architecture):
    def texts(decoder):
        return finish(decoder, [Search(TokenTree(), prompt, Sampling(beams=3, max_tokens=12)) for prompt in PROMPTS])

    with stepping_aside() as messages:
        plain, decoder = twins(tiny(architecture), device="cuda")
        wander(plain, decoder, seed=0, calls=30)
        assert texts(decoder) == texts(twins(tiny(architecture))[1])
    assert not messages


@pytest.mark.gpu
@needs_gpu
def test_a_rollout_decision_in_bf16_passes_its_own_checks(runs):
    with stepping_aside() as messages:
        planner = RolloutPlanner.load(
            runs("generator"), runs("progression"), "2x2x2", Sampling(temperature=1, max_tokens=8)
        )
        decision = planner.decide([{"role": "user", "content": "Hello."}])
    assert not messages and planner.generator.decoder.reader.graphs.active
    assert [len(candidate.rollouts) for candidate in decision.candidates] == [2, 2]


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


def test_the_other_tests_see_no_gpu():
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "" and not torch.cuda.is_available()


@pytest.mark.slow
def test_the_gpu_benchmark_prints_every_row_when_rehearsed():
    done = spawn(sys.executable, ROOT / "benchmarks/gpu.py", "--rehearse")
    rows = [line for line in done.stdout.splitlines() if "| yes |" in line or "| no  |" in line]
    assert len(rows) == 10 and "Not using" not in done.stderr


def test_the_gpu_benchmark_skips_without_one():
    assert spawn(sys.executable, ROOT / "benchmarks/gpu.py").stdout == "Skipped: there is no CUDA device.\n"
