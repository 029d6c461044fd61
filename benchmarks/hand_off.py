"""Whether an export gives the greedy replies that `headway serve` gives, in other programs and with no system prompt.

    python benchmarks/hand_off.py RUN --data DIR [--transformers-4 DIR] [--llama-cpp DIR] [--gguf TYPE ...]

RUN is a responder. `--transformers-4` is a folder that pip has filled with `--no-deps --target` and the packages in
`TRANSFORMERS_4`, so that the installed torch serves both versions. With `--llama-cpp`, each of `llama-server` and
`ollama` that is on the PATH serves the GGUF file too.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from headway.apps import api
from headway.datamodules.corpus import Corpus
from headway.datamodules.schema import spoken_turns

from local_server import free_port, serving

TRANSFORMERS_4 = ("transformers==4.57.6", "huggingface-hub==0.36.2", "tokenizers==0.22.2")
CONTEXTS = 12
REPLY_TOKENS = 32
PLAIN_TRANSFORMERS = """
import json, sys
sys.modules["headway"] = None
folder, chats, length, is_version_4 = json.load(sys.stdin)
if is_version_4:
    sys.modules["kernels"] = None  # The installed one needs a later huggingface-hub than version 4 takes.
import transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="auto")
replies = []
for chat in chats:
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    read = inputs["input_ids"].shape[1]
    output = model.generate(inputs["input_ids"], max_new_tokens=length, do_sample=False)
    replies.append([tokenizer.decode(output[0, read:], skip_special_tokens=True).strip(), read])
print(json.dumps([transformers.__version__, replies]))
"""


def contexts_of(data):
    """Return a fixed sample of the test split's chats, each up to one of the user's turns."""
    chats = []
    for dialogue in Corpus(data).read()["test"]:
        said = [{"role": turn.role, "content": turn.content} for turn in spoken_turns(dialogue.messages)]
        chats += [said[: index + 1] for index, turn in enumerate(said[:8]) if turn["role"] == "user"]
    return random.Random(0).sample(chats, CONTEXTS)


def plain_transformers(folder, chats, packages=None):
    """Return the version, and each reply with its prompt's length, from a process that cannot import Headway."""
    done = subprocess.run(
        [sys.executable, "-c", PLAIN_TRANSFORMERS],
        input=json.dumps([str(folder), chats, REPLY_TOKENS, packages is not None]),
        env=os.environ | {"PYTHONPATH": str(packages or "")},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(done.stdout)


def served(client, chats, **options):
    """Return each reply, and its prompt's length if the server tells it. Streaming keeps an unfinished sentence."""
    replies = []
    for chat in chats:
        chunks = list(client.chat.completions.create(model="headway", messages=chat, stream=True, **options))
        text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
        replies.append([text.strip(), chunks[-1].usage.prompt_tokens if chunks[-1].usage else None])
    return replies


def from_gguf(folder, chats):
    """Yield the name and the replies of each server that is installed."""
    greedy = {"temperature": 0, "max_tokens": REPLY_TOKENS, "stream_options": {"include_usage": True}}
    if shutil.which("llama-server"):
        port = free_port()
        command = ["llama-server", "--model", folder / "model.gguf", "--jinja", "--port", port, "--threads", 1]
        with serving([*command, "--ctx-size", 2048], port) as (client, _):
            yield "llama-server", served(client, chats, **greedy)
    if shutil.which("ollama"):
        port = free_port()
        place = {"OLLAMA_HOST": f"127.0.0.1:{port}", "HOME": str(folder / "ollama"), "OLLAMA_NO_CLOUD": "1"}
        with (folder / "Modelfile").open("a") as modelfile:
            print("PARAMETER num_thread 1", file=modelfile)
        with serving(["ollama", "serve"], port, **place) as (client, _):
            creating = ["ollama", "create", "headway", "--file", "Modelfile"]
            subprocess.run(creating, cwd=folder, env=os.environ | place, check=True, capture_output=True)
            yield "ollama", served(client, chats, **greedy)


def replies_by_program(options, scratch):
    chats = contexts_of(options.data)
    port = free_port()
    command = [sys.executable, "-m", "headway.cli", "serve", "--agent", options.run, "--port", port]
    command += ["--temperature=0", f"--max-new-tokens={REPLY_TOKENS}", "--precision=fp32"]
    with serving(command, port) as (client, _):
        yield "headway serve", served(client, chats)
    folder = api.export(options.run, scratch / "merged", merge=True)
    for packages in dict.fromkeys([None, options.transformers_4]):
        version, replies = plain_transformers(folder, chats, packages)
        yield f"transformers {version}", replies
    for weights in options.gguf if options.llama_cpp else ():
        converted = api.export(folder, scratch / weights, gguf=weights, llama_cpp=options.llama_cpp)
        for server, replies in from_gguf(converted, chats):
            yield f"{server}, {weights}", replies


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--transformers-4", type=Path)
    parser.add_argument("--llama-cpp", type=Path)
    parser.add_argument("--gguf", nargs="+", default=["f32"])
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        reference = None
        for program, found in replies_by_program(options, Path(scratch)):
            replies, prompt_tokens = zip(*found, strict=True)
            reference = reference or replies
            same = sum(reply == expected for reply, expected in zip(replies, reference, strict=True))
            line = {"program": program, "same": same, "prompt_tokens": prompt_tokens, "replies": replies}
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
