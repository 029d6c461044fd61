"""The full-size recipes and decoders on one GPU, against the stock tools. Nothing is downloaded.

python benchmarks/gpu.py [--corpora FOLDER]
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import torch

HEADER = ["Work", "Result", "Goal", "Met", "Headway, s", "Peer, s", "Notes"]
PLANNER_TOKENS_A_SECOND = 16_000
PLANNER_GIB = 48


def ratio_row(work, ours, theirs, goal, notes=""):
    met = "yes" if theirs / ours >= goal else "no"
    return [work, f"{theirs / ours:.2f}x", f"{goal:g}x", met, f"{ours:.2f}", f"{theirs:.2f}", notes]


def training_rows(inputs):
    import gpu_training

    def against(peer, name, ours):
        theirs, batching = gpu_training.trainer_epoch(name, inputs)
        notes = f"{ours.tokens / ours.seconds:,.0f} tokens/s; {ours.memory:.0f} GiB; warm-up {ours.warm_up:.0f} s"
        return ratio_row(f"{name}, against {peer}", ours.seconds, theirs, 2, f"{notes}; peer {batching}")

    for name in gpu_training.WHOLE_MODELS:
        yield against("Trainer", name, gpu_training.headway_epoch(name, inputs, epochs=3))

    planner = gpu_training.PLANNER
    ours = gpu_training.adapter_epoch(planner, inputs)
    rate = ours.tokens / ours.seconds
    met = "yes" if rate >= PLANNER_TOKENS_A_SECOND and ours.memory <= PLANNER_GIB else "no"
    result = f"{rate:,.0f} tokens/s in {ours.memory:.0f} GiB"
    goal = f"{PLANNER_TOKENS_A_SECOND:,} in {PLANNER_GIB} GiB"
    yield [planner, result, goal, met, f"{ours.seconds:.2f}", "", f"warm-up {ours.warm_up:.0f} s"]

    yield against("SFTTrainer", gpu_training.RESPONDER, gpu_training.adapter_epoch(gpu_training.RESPONDER, inputs))

    ours, theirs, dialogues = gpu_training.online_steps(inputs)
    yield ratio_row(f"{gpu_training.ONLINE}, against GRPOTrainer", ours, theirs, 2, f"{dialogues} dialogues")


def decoding_rows(inputs):
    """These use the generator and the progression model that `training_rows` left."""
    import gpu_decoding

    yield ratio_row("3x3x5 with beams, 1 dialogue", *gpu_decoding.decision(inputs, "beam", 1), 5)
    yield ratio_row("3x3x5 with sampling, 32 dialogues", *gpu_decoding.decision(inputs, "sample", 32), 5)
    seconds = gpu_decoding.chat(inputs, (1, 32))
    yield ratio_row("7B chat, 1 dialogue", *seconds[1], 2)
    yield ratio_row("7B chat, 32 dialogues", *seconds[32], 1.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    corpora = os.environ.get("HEADWAY_CORPORA")
    parser.add_argument("--corpora", type=Path, default=corpora, help="holds p4g/ and esconv/, as they are published")
    parser.add_argument("--rehearse", action="store_true", help="check this script on tiny models, on any device")
    options = parser.parse_args()
    on_gpu = torch.cuda.is_available()
    if not (on_gpu or options.rehearse):
        print("Skipped: there is no CUDA device.")
        return

    from headway.evaluation.reports.tables import markdown
    from headway.models.kernels.availability import GPU_PATH_DEVICES, avoid_cudnn_attention

    from gpu_inputs import GpuInputs

    avoid_cudnn_attention()  # This is the peers' best setting too.
    if not on_gpu:
        GPU_PATH_DEVICES.add("cpu")
    started = time.perf_counter()
    rows = []
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        inputs = GpuInputs(Path(scratch), options.corpora, options.rehearse)
        for part in (training_rows, decoding_rows):
            for row in part(inputs):
                rows.append(row)
                print(" | ".join(row), flush=True)
    machine = torch.cuda.get_device_name() if on_gpu else "A CPU"
    data = "P4G and ESConv" if options.corpora else "dialogues joined from the sample"
    models = "tiny models, so the figures mean nothing" if options.rehearse else "random weights"
    print(f"{machine}, torch {torch.__version__}, {data}, {models}. It took {time.perf_counter() - started:.0f} s.\n")
    print(markdown([HEADER, *rows]))


if __name__ == "__main__":
    main()
