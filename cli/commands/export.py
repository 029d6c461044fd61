"""The `headway export` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

HELP = "write a trained model to a folder or the Hub"
_PUSH_FLAGS = {
    "public": "allow the repository to be public",
    "allow_personal_details": "upload the model even if it may have learned personal details",
    "include_system_prompt": "upload your own system prompt or goal with the model",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the model and where it goes."""
    parser.add_argument("run", help="the model to export: a run, a model folder or a Hub id")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--to", type=Path, metavar="DIR", help="the folder to write, which must be new or empty")
    target.add_argument(
        "--push", metavar="REPO", help="the Hub repository to upload to, which is private unless you give --public"
    )
    parser.add_argument("--merge", action="store_true", help="fold a LoRA adapter into its base model")
    parser.add_argument(
        "--gguf",
        metavar="TYPE",
        help="also write a GGUF file and an Ollama Modelfile, with weights of this type: f16, q8_0, q4_k_m, "
        "f32 and others",
    )
    parser.add_argument(
        "--llama-cpp",
        type=Path,
        metavar="DIR",
        help="the source folder of llama.cpp, which --gguf needs (default: the variable HEADWAY_LLAMA_CPP)",
    )
    pushing = parser.add_argument_group("with --push")
    for name, meaning in _PUSH_FLAGS.items():
        pushing.add_argument(f"--{name.replace('_', '-')}", action="store_true", help=meaning)


def run(options: Namespace) -> None:
    """Write or push the model, and print where it now is."""
    from headway.apps import api
    from headway.apps.api.options import flag_of
    from headway.core.errors import HeadwayError

    form = {"merge": options.merge, "gguf": options.gguf, "llama_cpp": options.llama_cpp}
    pushing: dict[str, Any] = {name: True for name in _PUSH_FLAGS if getattr(options, name)}
    if options.to is None:
        print(api.push(options.run, options.push, **form, **pushing))
    elif pushing:
        raise HeadwayError(
            f"{flag_of(next(iter(pushing)))} is for --push. "
            "--to writes a folder on this machine, which always holds the system prompt."
        )
    else:
        print(api.export(options.run, options.to, **form))
