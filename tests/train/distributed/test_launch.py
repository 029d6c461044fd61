"""Translating `accelerate launch`, without starting it."""

import json

import pytest

from headway.core.errors import HeadwayError
from headway.train.config.recipe import SHIPPED, load_recipe
from headway.train.distributed.launch import Launch

DEEPSPEED = {"ACCELERATE_USE_DEEPSPEED": "true", "WORLD_SIZE": "2"}


def applied(variables, *overrides):
    return Launch.from_variables(variables).apply(
        load_recipe("planner/small", ["--trainer.accelerator=cpu", *overrides])
    )


def test_devices_nodes_and_settings_follow_the_launch():
    variables = {
        "WORLD_SIZE": "8",
        "LOCAL_WORLD_SIZE": "4",
        "ACCELERATE_MIXED_PRECISION": "bf16",
        "ACCELERATE_DYNAMO_BACKEND": "INDUCTOR",
    }
    recipe = applied(variables | {"ACCELERATE_GRADIENT_ACCUMULATION_STEPS": "3", "ACCELERATE_GRADIENT_CLIPPING": "0.5"})
    trainer = recipe.trainer
    assert (trainer.devices, trainer.num_nodes, trainer.precision, trainer.gradient_clip_val) == (
        4,
        2,
        "bf16-mixed",
        0.5,
    )
    assert recipe.data.batch_size == 3 * load_recipe("planner/small").data.batch_size and recipe.model.compile
    assert applied({"ACCELERATE_MIXED_PRECISION": "no"}).trainer.precision == "32-true"


@pytest.mark.parametrize(
    ("variables", "overrides", "message"),
    [
        ({"ACCELERATE_MIXED_PRECISION": "fp8"}, [], "mixed_precision=fp8"),
        ({"ACCELERATE_MIXED_PRECISION": "fp16"}, [], "fp16 needs a GPU"),
        ({"ACCELERATE_MIXED_PRECISION": "bf16"}, ["--trainer.precision=32"], "launch asks for bf16-mixed"),
        ({"ACCELERATE_USE_FSDP": "true", "FSDP_SHARDING_STRATEGY": "HYBRID_SHARD"}, [], "hybrid_shard"),
        ({"WORLD_SIZE": "3", "LOCAL_WORLD_SIZE": "2"}, [], "same number of processes"),
        ({}, ["--trainer.devices=2"], "accelerate launch --multi_gpu"),
        (DEEPSPEED, ["--model.quantize=true"], "not with DeepSpeed"),
        (DEEPSPEED | {"ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_DEVICE": "cpu"}, [], "stage 3"),
        (DEEPSPEED | {"ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE": "nvme"}, [], "deepspeed_config_file"),
    ],
)
def test_what_cannot_be_honoured_is_refused(variables, overrides, message):
    with pytest.raises(HeadwayError, match=message):
        applied(variables, *overrides)


def test_a_users_deepspeed_json(tmp_path):
    file = tmp_path / "zero.json"
    config = {
        "zero_optimization": {"stage": 3, "reduce_bucket_size": "auto"},
        "bf16": {"enabled": True},
        "fp16": {"enabled": "auto"},
    }
    file.write_text(
        json.dumps(config | {"train_batch_size": "auto", "gradient_accumulation_steps": 4, "gradient_clipping": 0.3})
    )
    launch = Launch.from_variables(DEEPSPEED | {"ACCELERATE_DEEPSPEED_CONFIG_FILE": str(file)})
    assert (launch.name, launch.precision, launch.accumulation, launch.clipping) == ("zero3", "bf16-mixed", 4, 0.3)
    assert launch.deepspeed == {"zero_optimization": {"stage": 3}, "bf16": {"enabled": True}}
    file.write_text(json.dumps(config | {"optimizer": {"type": "Lamb"}}))
    with pytest.raises(HeadwayError, match="remove 'optimizer'"):
        Launch.from_variables(DEEPSPEED | {"ACCELERATE_DEEPSPEED_CONFIG_FILE": str(file)})


def test_accelerate_reads_the_shipped_config_files():
    from accelerate.commands.config.config_args import load_config_from_file

    found = {}
    for file in (SHIPPED / "accelerate").glob("*.yaml"):
        launch = Launch.planned(file, None)
        assert (launch.processes, launch.precision) == (load_config_from_file(str(file)).num_processes, "bf16-mixed")
        found[file.stem] = launch.name
    assert found == {
        "one-gpu": "single",
        "multi-gpu": "ddp",
        "multi-node": "ddp",
        "zero2": "zero2",
        "zero3": "zero3",
        "fsdp": "fsdp",
    }


@pytest.mark.parametrize("name", ["zero2", "zero3"])
def test_on_two_machines_a_shipped_zero_file_joins_them_without_deepspeeds_launcher(name):
    from accelerate.commands.launch import _validate_launch_command, launch_command_parser
    from accelerate.utils.launch import prepare_deepspeed_cmd_env

    flags = [f"--config_file={SHIPPED / 'accelerate' / name}.yaml", "--num_machines=2", "--machine_rank=1"]
    options = _validate_launch_command(launch_command_parser().parse_args([*flags, "-m", "headway.train"]))[0]
    options.deepspeed_fields_from_accelerate_config = ""
    deepspeed_command, _ = prepare_deepspeed_cmd_env(options)
    assert deepspeed_command is None and options.nnodes == "2"


def test_a_node_that_would_train_alone_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("headway.train.distributed.launch.asked_of_accelerate", lambda: {"num_machines": 2})
    with pytest.raises(HeadwayError, match="2 machines were asked for"):
        Launch.current()
    copied = tmp_path / ".deepspeed_env"
    copied.write_text("HF_TOKEN=made-up")
    monkeypatch.setenv("ACCELERATE_USE_DEEPSPEED", "true")
    with pytest.raises(HeadwayError, match=r"(?s)multinode_launcher standard.*\.deepspeed_env. Delete it"):
        Launch.current()
    assert copied.stat().st_mode & 0o077 == 0
