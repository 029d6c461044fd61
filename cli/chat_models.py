"""The flags of the commands that ask chat models, whether those are local or at an endpoint."""

from argparse import Namespace
from typing import TYPE_CHECKING

from headway.cli.flags import FlagGroup
from headway.cli.values import positive_number, whole_number

if TYPE_CHECKING:
    from headway.agents.backends.base import BackendOptions
    from headway.agents.settings import Parts

# These are the flags that name a chat model, each with the part that the model plays.
_ROLES = {
    "--agent": "the chat model that plans and replies",
    "--judge": "the chat model that judges",
    "--model": "the chat model that checks the dialogues",
}


def add_chat_model_flag(group: FlagGroup, flag: str, required: bool = True) -> None:
    """Add a flag that names a chat model, such as `--agent` or `--judge`."""
    group.add_argument(
        flag,
        required=required,
        metavar="MODEL",
        help=f"{_ROLES[flag]}: a Hub id, a folder, a run, or NAME@URL for an OpenAI-compatible endpoint",
    )


def add_without_flag(group: FlagGroup) -> None:
    """Add `--without`, which switches parts of the agent off. `parts_of` reads it."""
    group.add_argument(
        "--without",
        nargs="+",
        choices=("memory", "retriever", "planner"),
        default=[],
        help="switch off these parts of the agent",
    )


def add_region_flag(group: FlagGroup) -> None:
    """Add `--region`, which chooses the help lines that the safety guard names."""
    group.add_argument(
        "--region",
        help="the region whose help lines the safety guard names: international, us, ca, uk, au or cn "
        "(default: the task's)",
    )


def add_embedder_flag(group: FlagGroup) -> None:
    """Add `--embedder`, the agent's sentence encoder."""
    group.add_argument(
        "--embedder",
        metavar="MODEL",
        help="the sentence encoder for retrieval and the safety guard (default: a multilingual MiniLM)",
    )


def add_task_flag(group: FlagGroup) -> None:
    """Add `--task`, which gives the agent its goal and the judge its metrics."""
    group.add_argument(
        "--task", help="the goal, acts and rubrics: general, service, support, persuasion, tutoring or a YAML file"
    )


def add_backend_flags(group: FlagGroup) -> None:
    """Add the flags that say how chat models are asked. `backend_options_of` reads them."""
    group.add_argument(
        "--seed",
        type=whole_number,
        default=0,
        metavar="N",
        help="the seed of all sampling by local models (default: 0)",
    )
    group.add_argument(
        "--temperature",
        type=float,
        metavar="T",
        help="the chat models' sampling temperature, from 0 to 2; an endpoint that refuses it keeps its own "
        "(default: 0.7)",
    )
    group.add_argument(
        "--tuned-planner",
        metavar="RUN",
        help="the run whose model the endpoint serves, so that it gets the prompts that it was trained on",
    )
    add_running_flags(group)


def add_running_flags(group: FlagGroup) -> None:
    """Add those of the back ends' flags that also apply where nothing is sampled."""
    group.add_argument(
        "--max-new-tokens",
        dest="max_tokens",
        type=positive_number,
        metavar="N",
        help="the most tokens in a local model's message (default: 256)",
    )
    group.add_argument(
        "--precision",
        choices=("auto", "fp32", "bf16", "int8"),
        help="the number format of local models' weights (default: auto, which is bf16 on a GPU that has it, "
        "and otherwise fp32)",
    )
    group.add_argument(
        "--concurrency",
        type=positive_number,
        metavar="N",
        help="how many dialogues, and how many requests to an endpoint, are under way at once (default: 16)",
    )
    group.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="how long an endpoint may be silent before a request fails (default: 120)",
    )
    group.add_argument(
        "--retries",
        type=whole_number,
        metavar="N",
        help="how often a failed request to an endpoint is repeated (default: 4)",
    )


def backend_options_of(options: Namespace) -> "BackendOptions":
    """Return the back ends' options. One whose flag was left out keeps the library's default."""
    from dataclasses import fields

    from headway.agents.backends.base import BackendOptions

    values = {field.name: getattr(options, field.name, None) for field in fields(BackendOptions)}
    given = {name: value for name, value in values.items() if value is not None}
    return BackendOptions(**given)


def parts_of(options: Namespace) -> "Parts":
    """Return the parts of the agent that `--without` leaves on."""
    from headway.agents.settings import Parts

    switched_off = dict.fromkeys(options.without, False)
    return Parts(**switched_off)
