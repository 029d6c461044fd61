import pytest
import torch

from headway.datamodules.text.prompts import TASKS
from support.training import build


def test_each_tasks_loss_is_the_mean_over_its_own_labels_and_an_absent_task_has_none(arguments):
    module, data = build(arguments, "planner", "qwen2", "--data.generated_plans=0")
    step = data.step(data.segments["train"][0])
    with torch.no_grad():
        module.validation_step(step)
        losses = torch.cat([module(batch.tensors)[1] for batch in step.batches])
    tasks = torch.cat([batch.tensors["label_task"] for batch in step.batches])
    expected = {f"{TASKS[task]}_loss": losses[tasks == task].mean().item() for task in tasks.unique()}
    found = {name: value for name, value in module.results("validation").items() if name.endswith("_loss")}
    assert found == pytest.approx(expected, rel=1e-5) and len(set(found.values())) == 3
