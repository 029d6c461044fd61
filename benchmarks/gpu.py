"""The full-size recipes on one GPU, with random weights, against the stock tools. Nothing is downloaded.

python benchmarks/gpu.py [--peak-tflops 989]
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import torch
import transformers

from headway.datamodules.corpora.sample import SOURCE
from headway.datamodules.corpus import write_corpus
from headway.datamodules.schema import Dialogue

from timing import product_rate
from training import Peer, train

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.tiny import tokenizer_for

# By recipe: the architecture, its published shape, and the number of dialogues to train on.
MODELS = {
    "planner/qwen2.5-7b-lora": (
        "qwen2",
        (28, 3584, 28),
        {"intermediate_size": 18944, "num_key_value_heads": 4, "vocab_size": 152064},
        8,
    ),
    "progression/roberta-large": (
        "roberta",
        (24, 1024, 16),
        {"intermediate_size": 4096, "max_position_embeddings": 514},
        128,
    ),
    "generator/dialogpt-large": ("gpt2", (36, 1280, 20), {}, 64),
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def save_random_model(folder, architecture, shape, options):
    """Return how many weights take part in matrix products."""
    sizes = dict(zip(("num_hidden_layers", "hidden_size", "num_attention_heads"), shape, strict=True))
    config = transformers.AutoConfig.for_model(architecture, **sizes, **options)
    auto = transformers.AutoModelForMaskedLM if architecture == "roberta" else transformers.AutoModelForCausalLM
    with torch.device(DEVICE):
        model = auto.from_config(config, dtype=torch.bfloat16 if architecture == "qwen2" else torch.float32)
    model.save_pretrained(folder)
    tokenizer_for(architecture).save_pretrained(folder)
    return model.base_model.num_parameters(exclude_embeddings=True)


def save_long_dialogues(folder, count):
    """Each is three of the sample's, joined: about the length of a P4G or ESConv dialogue."""
    (sample,) = SOURCE.read(SOURCE.bundled).groups.values()
    generator = random.Random(0)
    joined = (
        [message for dialogue in generator.sample(sample, 3) for message in dialogue.messages] for _ in range(count)
    )
    dialogues = [Dialogue(messages=messages, acceptability=generator.gauss(0, 1)) for messages in joined]
    write_corpus(folder, {"train": dialogues, "validation": [], "test": []}, {})


def steady(run):
    """The seconds of a later epoch, which leaves out compilation and warm-up, and the longer run's result."""
    short, long = run(1), run(4)
    return (long.seconds - short.seconds) / 3, long.result


def measure(name, scratch, rehearse, peak_tflops):
    architecture, shape, options, dialogues = MODELS[name]
    if rehearse:
        shape, dialogues = (2, 32, 4), 4
        options = options | {"vocab_size": 1100, "intermediate_size": 64}
    weights = save_random_model(scratch / "model", architecture, shape, options)
    torch.cuda.empty_cache()
    save_long_dialogues(scratch / "data", dialogues)
    overrides = [f"--model.pretrained={scratch}/model", f"--data.path={scratch}/data", "--trainer.precision=bf16-mixed"]
    overrides.append(f"--data.batch_size={dialogues}")
    peer = Peer(name, overrides)
    lora = peer.job["lora"]
    batch_size = 4 if lora else 16
    batching = peer.contenders(batch_size, trial_examples=64)[0]
    ours, summary = steady(lambda epochs: train(name, *overrides, f"--trainer.max_epochs={epochs}"))
    theirs, result = steady(lambda epochs: peer.train(peer.batchings(batch_size)[batching], epochs))
    rate = summary["train_tokens"] / 4 / ours
    share = rate * weights * (4 if lora else 6) / (peak_tflops * 1e12)  # the layers' products only
    memory = f"{summary['peak_memory_gib']:.1f} | {result['memory']:.1f}"
    return f"| {name} | {rate:,.0f} | {share:.0%} | {memory} | {theirs / ours:.1f} ({batching}) |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipes", nargs="*", default=list(MODELS))
    parser.add_argument("--peak-tflops", type=float, help="the card's dense bf16 peak; by default, its measured rate")
    parser.add_argument("--rehearse", action="store_true", help="check this script on tiny models, on any device")
    options = parser.parse_args()
    if DEVICE == "cpu" and not options.rehearse:
        print("Skipped: there is no CUDA device.")
        return
    peak = options.peak_tflops or product_rate(512 if options.rehearse else 8192, torch.bfloat16, DEVICE) / 1e12
    print(f"{torch.cuda.get_device_name() if DEVICE == 'cuda' else 'CPU'}, peak taken as {peak:.1f} TFLOP/s\n")
    print(
        "| Recipe | Tokens/s | Share of peak | Peak GiB | Stock peak GiB | Times as fast as stock |\n"
        + "|---" * 6
        + "|"
    )
    for name in options.recipes:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(name, Path(scratch), options.rehearse, peak), flush=True)


if __name__ == "__main__":
    main()
