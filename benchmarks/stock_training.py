"""Train with the stock tools, and print what it took: TRL for causal models, transformers' Trainer for regression."""

import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import torch
import transformers
from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

from headway.train.host_memory import peak_memory_gib


class StepTimer(transformers.TrainerCallback):
    seconds = 0.0

    def on_step_begin(self, *_, **__):
        self.started = time.perf_counter()

    def on_step_end(self, *_, **__):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds += time.perf_counter() - self.started


def train(job, scratch):
    bf16, timer = job["precision"] == "bf16-mixed", StepTimer()
    common = {
        "processing_class": transformers.AutoTokenizer.from_pretrained(job["model"]),
        "train_dataset": Dataset.from_list(job["examples"]),
        "callbacks": [timer],
    }
    settings = {
        "num_train_epochs": job["epochs"],
        "bf16": bf16,
        "use_cpu": not torch.cuda.is_available(),
        "gradient_checkpointing": False,
        "learning_rate": job["learning_rate"],
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        **job["settings"],
    }
    if job["family"] == "progression":
        model = transformers.AutoModelForSequenceClassification.from_pretrained(job["model"], num_labels=1)
        trainer = transformers.Trainer(model, transformers.TrainingArguments(scratch, **settings), **common)
    else:
        dtype = torch.bfloat16 if bf16 and job["lora"] else torch.float32
        model = transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype=dtype)
        lora = job["lora"] and LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **job["lora"])
        settings["completion_only_loss"] = job["family"] == "planner"  # TRL ignores the mask of token ids without it
        trainer = SFTTrainer(model, SFTConfig(scratch, **settings), peft_config=lora, **common)
    # One step an epoch, as on Headway's side. The first step's loss is then the untrained model's.
    trainer.args.gradient_accumulation_steps = len(trainer.get_train_dataloader())
    loss = trainer.train().training_loss
    return {"seconds": timer.seconds, "memory": peak_memory_gib(trainer.args.device), "loss": loss}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as folder:
        result = train(json.loads(Path(sys.argv[1]).read_text()), folder)
    print(json.dumps(result))
