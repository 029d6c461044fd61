"""Training with the stock tools, on token ids: TRL for adapters, and transformers' Trainer for whole models."""

import math
import tempfile

import torch
import transformers
from datasets import Dataset


class TimedSteps(transformers.TrainerCallback):
    def __init__(self, watch):
        self.watch = watch
        self.before_last_epoch = 0.0

    def on_epoch_begin(self, *_, **__):
        self.before_last_epoch = self.watch.seconds

    def on_step_begin(self, *_, **__):
        self.watch.__enter__()

    def on_step_end(self, *_, **__):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.watch.__exit__()


def _whole_model(job, settings, dataset, tokenizer):
    if job["family"] == "progression":
        auto = transformers.AutoModelForSequenceClassification
        model = auto.from_pretrained(job["model"], dtype=torch.float32, num_labels=1)
        collator = None
    else:
        masked = job["family"] == "adapt"
        auto = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
        model = auto.from_pretrained(job["model"], dtype=torch.float32)
        collator = transformers.DataCollatorForLanguageModeling(tokenizer, masked)
    if job["vocabulary"] > model.config.vocab_size:
        model.resize_token_embeddings(job["vocabulary"], mean_resizing=False)
    if job["family"] == "generator":
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)  # The collator drops the labels of its pad token.
    arguments = transformers.TrainingArguments(**settings)
    return transformers.Trainer(model, arguments, collator, dataset, processing_class=tokenizer)


def _adapters(job, settings, dataset, tokenizer):
    import peft
    import trl

    dtype = torch.bfloat16 if settings["bf16"] else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype=dtype)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **job["lora"])
    common = {"train_dataset": dataset, "processing_class": tokenizer, "peft_config": lora}
    if job["family"] == "planner":
        # TRL always heeds `assistant_masks`, which is the column that `assistant_only_loss` makes from messages. It
        # heeds `completion_mask` only with `completion_only_loss`.
        return trl.SFTTrainer(
            model, trl.SFTConfig(**{"max_length": None} | settings, completion_only_loss=True), **common
        )

    class OnTokenIds(trl.DPOTrainer):
        def _prepare_dataset(self, dataset, *_):
            return dataset

    return OnTokenIds(model, args=trl.DPOConfig(**settings, max_length=None, remove_unused_columns=False), **common)


def train(watch, job, batching):
    with tempfile.TemporaryDirectory() as scratch:
        settings = {
            "output_dir": scratch,
            "num_train_epochs": job["epochs"],
            "bf16": job["precision"] == "bf16-mixed",
            "use_cpu": not torch.cuda.is_available(),
            "gradient_checkpointing": False,
            "learning_rate": job["learning_rate"],
            "save_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
            **batching,
        }
        make = _adapters if job["lora"] else _whole_model
        tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
        trainer = make(job, settings, Dataset.from_list(job["examples"]), tokenizer)
        timed = TimedSteps(watch)
        trainer.add_callback(timed)
        trainer.args.gradient_accumulation_steps = math.ceil(len(trainer.get_train_dataloader()) / job["steps"])
        loss = trainer.train().training_loss
    return {"loss": loss, "last_epoch_seconds": watch.seconds - timed.before_last_epoch}


def try_batchings(watch, job, batchings):
    """Return each way's seconds. One short example goes first, so that no way pays for warming the libraries up."""
    example = {name: value[-16:] if isinstance(value, list) else value for name, value in job["examples"][0].items()}
    train(watch, job | {"examples": [example]}, {"per_device_train_batch_size": 1})
    seconds = {}
    for name, batching in batchings.items():
        before = watch.seconds
        train(watch, job, batching)
        seconds[name] = watch.seconds - before
    return seconds
