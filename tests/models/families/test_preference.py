import json
from types import SimpleNamespace

import pytest
import torch
import transformers
from peft import PeftModel

from headway.core.errors import HeadwayError
from headway.train.assembly import assemble
from headway.train.config.recipe import load_recipe
from headway.train.runs.failures import explain_failures
from support.commands import STRATEGIES, assert_same_run, headway, launcher, read_jsonl, refusal, spawn, summary


@pytest.fixture(scope="module")
def words(runs, frozen, sample, tmp_path_factory):
    """Training on the pairs of a real self-play."""
    folder, models = (
        tmp_path_factory.mktemp("pairs"),
        ["--generator", runs("generator"), "--progression", frozen("best")],
    )
    brief = ["--split=train", "--modes=best-of-3", "--context=2", "--utterances=4", "--limit=13", "--max-new-tokens=6"]
    headway("selfplay", "--data", sample, *models, *brief, "--decoding=sample", "--output", folder / "play")
    headway("prepare", "dialogues", "--source", folder / "play", "--split-by=participant", "--out", folder / "data")
    places = ["--model.pretrained", runs("generator"), "--data.path", folder / "data", "--trainer.accelerator=cpu"]
    places.append("--trainer.max_epochs=2")
    return list(
        map(
            str,
            [
                "preference/small",
                *places,
                "--optimizer.name=sgd",
                "--optimizer.lr=3",
                "--data.beta=0.1",
                "--data.pairs_in_a_pass=1",
            ],
        )
    )


def test_the_loss_and_gradients_equal_trls(words, runs, tmp_path):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    module, data = assemble(load_recipe(words[0], [*words[1:], "--data.pairs_in_a_pass=8"]))
    module.load_network()
    module._trainer = SimpleNamespace(datamodule=data)
    for weight in module.trainable().values():
        weight.data.normal_(0, 0.2)
    module.adapter.save_pretrained(tmp_path, save_embedding_layers=False)
    step = data.step([segment for segments in data.segments["train"][:3] for segment in segments])
    ours = sum(module(batch.tensors)[0] for batch in step.batches) / step.labels
    ours.backward()

    def generator():
        return transformers.AutoModelForCausalLM.from_pretrained(runs("generator") / "model")

    policy = PeftModel.from_pretrained(generator(), tmp_path, is_trainable=True)
    texts = Dataset.from_list([{"prompt": "a", "chosen": " b", "rejected": " c"}])
    config = DPOConfig(str(tmp_path), beta=0.1, use_cpu=True, bf16=False, gradient_checkpointing=False, report_to=[])
    trainer = DPOTrainer(policy, generator(), config, train_dataset=texts, processing_class=data.tokenizer)
    examples = [example for dialogue in data.dialogues["train"][:3] for example in data.render(dialogue)]
    pairs = zip(examples[::2], examples[1::2], strict=True)
    batch = trainer.data_collator(
        [{"prompt_ids": a.prompt, "chosen_ids": a.target, "rejected_ids": b.target} for a, b in pairs]
    )
    theirs = trainer.compute_loss(policy, batch)
    theirs.backward()
    assert (
        ours.item() == pytest.approx(theirs.item(), abs=1e-5) and abs(ours.item() - 0.6931) > 1e-3 and step.labels == 6
    )
    for name, weight in module.trainable().items():
        torch.testing.assert_close(
            weight.grad, policy.get_parameter(f"base_model.model.{name}").grad, atol=1e-6, rtol=1e-3
        )


def test_it_learns_the_choices_on_any_number_of_processes_and_then_replies(words, frozen, sample, tiny, tmp_path):
    headway("train", *words, "--output", tmp_path / "one")
    assert summary(tmp_path / "one")["untrained"] == pytest.approx(
        {"loss": 0.6931, "accuracy": 0.5, "margin": 0}, abs=1e-4
    )
    assert summary(tmp_path / "one")["last_train_loss"] < 0.69
    spawn(*launcher("--multi_gpu"), "-m", "headway.train", *words, "--output", tmp_path / "two")
    assert_same_run(tmp_path / "two", tmp_path / "one", 1e-4)
    models = ["--generator", tmp_path / "one", "--progression", frozen("best"), "--rollouts=none", "--max-new-tokens=3"]
    replies = [json.loads(line)["reply"] for line in headway("reply", sample / "test.jsonl", *models).splitlines()]
    assert len(replies) == len(read_jsonl(sample / "test.jsonl")) and all(replies)
    pairs = ["--data", words[words.index("--data.path") + 1], "--split=validation", "--replies=0", "--json"]
    gain = json.loads(headway("evaluate", tmp_path / "one", *pairs))["differences"]["margin"]["difference"]
    assert 0.1 * gain == pytest.approx(summary(tmp_path / "one")["validation"]["margin"], abs=1e-4)  # Beta is 0.1.
    assert "generator family" in refusal(
        "train", *words, "--model.pretrained", tiny("gpt2"), "--output", tmp_path / "x"
    )


def test_running_out_of_memory_names_the_setting_that_sizes_a_pass():
    with pytest.raises(HeadwayError) as caught, explain_failures(load_recipe("preference/small")):
        raise MemoryError
    assert "lower --data.pairs_in_a_pass (now 8)" in str(caught.value) and "batch_tokens" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["zero1", "zero2", "zero3", "fsdp"])
def test_sharded_training_equals_one_process(words, strategy, tmp_path):
    headway("train", *words, "--output", tmp_path / "one")
    spawn(*launcher(*STRATEGIES[strategy]), "-m", "headway.train", *words, "--output", tmp_path / "two")
    assert summary(tmp_path / "two")["launch"]["strategy"] == strategy
    assert_same_run(tmp_path / "two", tmp_path / "one", 1e-4)
