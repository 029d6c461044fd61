"""Through the real `accelerate launch`: any launch gives the weights and metrics of one process."""

import json
import os
from pathlib import Path

import pytest

from headway.train.config.recipe import SHIPPED
from support import several_runs
from support.commands import (
    BIN,
    FAMILIES,
    STRATEGIES,
    assert_same_run,
    finish,
    free_port,
    launcher,
    spawn,
    start,
    summary,
)

slow = pytest.mark.slow
# 13 uneven dialogues in steps of 4: several passes a step, and a last step with nothing for one process.
CASES = {
    "adapt": ("adapt",),
    "progression": ("progression",),
    "intent": ("intent",),
    "generator": ("generator",),
    "planner": ("planner",),
    "planner-full": ("planner", "--model.lora=null"),
    "progression-lora": ("progression", "--model.lora.rank=4"),
    "generator-lora": ("generator", "--model.lora.rank=4"),
    "clipped": ("planner", "--trainer.gradient_clip_val=0.1", "--optimizer.lr=1"),
    "adam": (
        "generator",
        "--optimizer.name=adamw",
        "--optimizer.eps=1",
        "--data.batch_size=2",
        "--trainer.accumulate_grad_batches=3",
    ),
    "recomputed": ("planner", "--model.activation_checkpointing=true", "--data.generated_plans=9"),
    "stopped-early": ("progression", "--trainer.max_epochs=8", "--trainer.val_check_interval=3", "--optimizer.lr=0.2"),
}
QUICK = ["planner", "adam", "stopped-early"]


def check_cases(flags, names, arguments, runs, tmp_path):
    commands = [arguments(CASES[name][0], tmp_path / name, *CASES[name][1:]) for name in names]
    done = spawn(
        *launcher(*flags), several_runs.__file__, json.dumps(commands), env={"HEADWAY_CACHE": tmp_path / "cache"}
    )
    assert done.stderr.count(several_runs.TOKENISING) == len(list(tmp_path.glob("cache/tokens/*.npz"))) > 0
    for name in names:
        assert summary(tmp_path / name)["launch"]["processes"] == 2
        assert_same_run(tmp_path / name, runs(*CASES[name]))


@pytest.mark.parametrize(
    ("strategy", "names"),
    [
        pytest.param("ddp", [*FAMILIES, "adam", "stopped-early"], id="ddp"),
        *(pytest.param(strategy, QUICK, id=strategy) for strategy in ("zero3", "fsdp")),
        *(pytest.param(strategy, list(CASES), id=f"{strategy}-all", marks=slow) for strategy in STRATEGIES),
    ],
)
def test_two_processes_equal_one(strategy, names, arguments, runs, tmp_path):
    check_cases(STRATEGIES[strategy], names, arguments, runs, tmp_path)
    assert summary(tmp_path / names[0])["launch"]["strategy"] == strategy
    stopped = summary(tmp_path / "stopped-early")
    assert stopped["best_step"] < stopped["steps"] < 32  # so the best weights were put back into the shards


@slow
@pytest.mark.parametrize("stage", [2, 3])
def test_offloading_equals_one_process(stage, arguments, runs, tmp_path):
    offload = ["--offload_optimizer_device=cpu", *(["--offload_param_device=cpu"] if stage == 3 else [])]
    check_cases([*STRATEGIES[f"zero{stage}"], *offload], QUICK, arguments, runs, tmp_path)


@slow
def test_a_users_deepspeed_json_with_every_weight_sharded(arguments, runs, tmp_path):
    zero = {
        "stage": 3,
        "stage3_param_persistence_threshold": 0,
        "stage3_max_reuse_distance": 0,
        "reduce_bucket_size": "auto",
    }
    (tmp_path / "zero.json").write_text(
        json.dumps({"zero_optimization": zero, "train_micro_batch_size_per_gpu": "auto"})
    )
    check_cases(
        ["--use_deepspeed", f"--deepspeed_config_file={tmp_path / 'zero.json'}"], list(CASES), arguments, runs, tmp_path
    )


@slow
@pytest.mark.parametrize("family", FAMILIES)
def test_the_documented_command_on_one_and_two_processes(family, arguments, runs, tmp_path):
    for processes, flags in ((1, []), (2, ["--multi_gpu"])):
        run = tmp_path / str(processes)
        done = spawn(*launcher(*flags, processes=processes), "-m", "headway.train", *arguments(family, run))
        assert json.loads(done.stdout)["launch"]["processes"] == processes
    assert_same_run(tmp_path / "2", tmp_path / "1")


@slow
@pytest.mark.parametrize("name", ["multi-gpu", "zero2", "zero3", "fsdp"])
def test_a_shipped_config_file_trains_in_bf16(name, arguments, runs, tmp_path):
    cases = {case: arguments(CASES[case][0], tmp_path / case, *CASES[case][1:]) for case in ("planner", "generator")}
    spawn(
        *launcher(f"--config_file={SHIPPED / 'accelerate' / name}.yaml"),
        Path(several_runs.__file__),
        json.dumps([*cases.values()]),
    )
    for case in cases:
        ours, reference = summary(tmp_path / case), summary(runs(*CASES[case]))
        assert ours["launch"]["precision"] == "bf16-mixed" and ours["validation"]["loss"] < ours["untrained"]["loss"]
        assert ours["validation"]["loss"] == pytest.approx(reference["validation"]["loss"], rel=0.01)


@slow
def test_eight_identical_launches_all_end_cleanly(arguments, tmp_path):
    for attempt in range(8):
        words = arguments("progression", tmp_path / str(attempt), "--trainer.max_steps=1")
        done = spawn(*launcher("--multi_gpu"), "-m", "headway.train", *words, check=False)
        assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr


@slow
@pytest.mark.parametrize("name", ["multi-node", "zero2"])
def test_two_nodes_on_loopback_equal_one_process(name, arguments, runs, tmp_path):
    port = free_port()
    flags = [f"--config_file={SHIPPED / 'accelerate' / name}.yaml", "--num_machines=2", "--mixed_precision=no"]
    training = ["-m", "headway.train", *arguments("planner", tmp_path / "run")]
    for node in [start(*launcher(*flags, f"--machine_rank={rank}", port=port), *training) for rank in range(2)]:
        finish(node)
    assert json.loads((tmp_path / "run/run.json").read_text())["recipe"]["trainer"]["num_nodes"] == 2
    assert_same_run(tmp_path / "run", runs("planner"))


@slow
def test_a_node_that_deepspeeds_launcher_starts_alone_is_refused(arguments, tmp_path):
    # Accelerate writes the environment to a file, so it gets only what it needs.
    environment = dict.fromkeys(name for name in os.environ if not name.startswith(("PYTHON", "HF_HUB", "OMP_")))
    environment |= {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": tmp_path}
    command = [*launcher("--use_deepspeed", "--num_machines=2", "--machine_rank=0"), "-m", "headway.train"]
    done = spawn(*command, *arguments("generator", "run"), check=False, cwd=tmp_path, env=environment)
    assert done.returncode and "--deepspeed_multinode_launcher standard" in done.stderr, done.stderr
    assert (tmp_path / ".deepspeed_env").stat().st_mode & 0o077 == 0 and not (tmp_path / "run").exists()


def test_a_launch_that_silently_starts_one_process_is_refused(arguments, tmp_path):
    done = spawn(*launcher(), "-m", "headway.train", *arguments("generator", tmp_path / "run"), check=False)
    assert done.returncode and "2 processes were asked for, but Accelerate started one" in done.stderr
