"""Every command's arguments."""

import argparse
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

Command = Callable[..., argparse.ArgumentParser]
_OVERRIDES = "Any recipe setting can follow as --section.key VALUE."
_MODEL = "a Hub id, a folder, a planner run, or NAME@URL for an OpenAI-compatible endpoint"
_MODES = "none, best-of-3, 3x3x5 (candidates x rollouts x utterances), or with a budget 8x1x3@2s or 8x1x3@500t"
_AGENT_OPTIONS: dict[str, Any] = {
    "--without": {
        "nargs": "+",
        "choices": ("memory", "retriever", "planner"),
        "default": [],
        "help": "parts to switch off",
    },
    "--region": {"help": "of the help lines: international, us, ca, uk, au or cn"},
    "--embedder": {"metavar": "MODEL", "help": "for retrieval and the safety guard"},
}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number")
    return int(text)


def _positive(text: str) -> int:
    if _count(text) == 0:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def _port(text: str) -> int:
    if _count(text) > 65535:
        raise argparse.ArgumentTypeError("it must be at most 65535")
    return int(text)


class _Distinct(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, paths: Any, option: str | None = None) -> None:
        if len({path.resolve() for path in paths}) < len(paths):
            parser.error(f"{option} names one file twice")
        setattr(namespace, self.dest, paths)


def _training(command: Command) -> None:
    demo = command("demo", "train three small models on the bundled sample and try them")
    demo.add_argument(
        "--output", type=Path, default=Path("checkpoints/demo"), metavar="DIR", help="default: %(default)s"
    )

    prepare = command("prepare", "turn a corpus into training, validation and test files")
    prepare.add_argument(
        "corpus", help="table, hub or dialogues for your own; p4g, esconv, extes, augesc, casino, books or sample"
    )
    prepare.add_argument(
        "--source", type=Path, metavar="PATH", help="the corpus's files; without it they are downloaded"
    )
    prepare.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    prepare.add_argument("--seed", type=int, default=0, metavar="N", help="seed of the split (default: 0)")
    prepare.add_argument(
        "--split-by",
        choices=("dialogue", "participant"),
        default="dialogue",
        help="`participant` keeps each person's dialogues in one split",
    )
    table = prepare.add_argument_group("table", "Usual names are found without these.")
    table.add_argument("--outcomes", type=Path, metavar="FILE", help="a second table, with one row a dialogue")
    for column in ("id", "speaker", "text"):
        table.add_argument(f"--{column}-column", metavar="NAME")
    table.add_argument("--order-column", metavar="NAME", help="a turn number or a time; `none` keeps the file's order")
    table.add_argument("--assistant", type=_names, metavar="A,B", help="the speakers who have the goal")
    table.add_argument("--user", type=_names, metavar="A,B", help="the other speakers")
    prepare.add_argument("--keep-broken-pledges", action="store_true", help="turn off p4g's pledge filter")
    prepare.add_argument("--outcome", metavar="NAME", help="the primary attribute of acceptability")
    prepare.add_argument("--attributes", type=_names, metavar="A,B", help="its other attributes; '' for none")
    prepare.add_argument("--sentiment-model", metavar="NAME", help="the classifier that adds the attribute `sentiment`")
    prepare.add_argument(
        "--sentiment-labels", type=_names, metavar="A,B", help="its classes in order, if it has no names for them"
    )

    preview = command("preview", "show a recipe's examples, steps and memory without training", epilog=_OVERRIDES)
    preview.add_argument("recipe", help="a shipped name or a YAML file; it must come first")
    preview.add_argument("--examples", type=_count, default=2, metavar="N", help="how many to show (default: 2)")
    preview.add_argument("--dump", type=Path, metavar="FILE", help="write a planner's examples in TRL's format")
    preview.add_argument("--launch", type=Path, metavar="FILE", help="estimate for this Accelerate config file")
    preview.add_argument("--processes", type=_count, metavar="N", help="estimate for this many processes")

    pipeline = command("pipeline", "prepare, train and evaluate by one YAML file, skipping what has not changed")
    pipeline.add_argument("file", type=Path)
    pipeline.add_argument("--output", type=Path, metavar="DIR", help="in place of the file's")
    pipeline.add_argument("--json", action="store_true", help="print every figure as JSON")

    command("train", "train or resume a recipe")

    export = command("export", "write a trained model to a folder or the Hub")
    export.add_argument("run", help="a run, a model folder or a Hub id")
    target = export.add_mutually_exclusive_group(required=True)
    target.add_argument("--to", type=Path, metavar="DIR", help="a new folder")
    target.add_argument("--push", metavar="REPO", help="a Hub repository, private unless --public")
    export.add_argument("--merge", action="store_true", help="fold a LoRA adapter into its base model")
    export.add_argument("--public", action="store_true", help="allow a public repository")


def _progression(command: Command) -> argparse.ArgumentParser:
    """Return `compare`, which serves the agents too."""
    score = command("score", "print each dialogue's progression curve")
    score.add_argument("model", help="a progression run, model folder or Hub id")
    score.add_argument("file", type=Path, help="dialogues as JSON Lines")

    evaluate = command("evaluate", "score a progression model beside two baselines")
    evaluate.add_argument("model", help="a progression run, model folder or Hub id")
    evaluate.add_argument("--report", type=Path, metavar="FILE", help="write the map, curves and transcripts as HTML")

    compare = command("compare", "compare progression models on a corpus, or agents on role cards", epilog=_OVERRIDES)
    compare.add_argument(
        "systems", nargs="+", metavar="SYSTEM", help="a progression recipe or model; for agents, KIND:MODEL"
    )
    compare.add_argument("--seeds", type=_positive, default=1, metavar="N", help="runs of each recipe (default: 1)")
    compare.add_argument(
        "--output", type=Path, default=Path("checkpoints/compare"), metavar="DIR", help="default: %(default)s"
    )

    ratings = command("ratings", "write a sheet on which people rate each sentence's progression")
    ratings.add_argument("--out", type=Path, required=True, metavar="FILE", help="a new .xlsx or .csv file")
    ratings.add_argument("--dialogues", type=_positive, default=12, metavar="N", help="how many (default: 12)")
    ratings.add_argument("--seed", type=int, default=0, metavar="N", help="draws them (default: 0)")

    reply = command("reply", "choose each dialogue's next reply by rollouts")
    reply.add_argument("file", type=Path, help="dialogues as JSON Lines")
    reply.add_argument("--rollouts", default="3x3x5", metavar="MODE", help=f"{_MODES} (default: %(default)s)")
    reply.add_argument("--seed", type=_count, default=0, metavar="N", help="default: %(default)s")

    selfplay = command("selfplay", "let a generator finish real dialogues, with and without rollouts")
    selfplay.add_argument(
        "--modes",
        nargs="+",
        default=["none", "best-of-3", "2x2x3", "3x3x5"],
        metavar="MODE",
        help=f"{_MODES} (default: none best-of-3 2x2x3 3x3x5)",
    )
    selfplay.add_argument("--scorer", metavar="MODEL", help="an independent progression model, which only scores")
    selfplay.add_argument("--intent", metavar="MODEL", help="an intent classifier, for the intent rate")
    selfplay.add_argument(
        "--sentiment-model", metavar="NAME", help="default: the one that the corpus was prepared with"
    )
    selfplay.add_argument("--seeds", type=_positive, default=1, metavar="N", help="plays of each context (default: 1)")
    selfplay.add_argument("--limit", type=_positive, metavar="N", help="only the first N contexts")
    selfplay.add_argument("--context", type=_positive, default=10, metavar="N", help="utterances given (default: 10)")
    selfplay.add_argument(
        "--utterances", type=_positive, default=10, metavar="N", help="utterances generated (default: 10)"
    )
    selfplay.add_argument(
        "--output", type=Path, default=Path("checkpoints/selfplay"), metavar="DIR", help="default: %(default)s"
    )
    selfplay.add_argument("--report", type=Path, metavar="FILE", help="write the modes side by side as HTML")

    for each in (reply, selfplay):
        each.add_argument("--generator", required=True, metavar="MODEL", help="a generator run, model folder or Hub id")
        each.add_argument("--progression", required=True, metavar="MODEL", help="the model that ranks the candidates")
        each.add_argument(
            "--decoding", choices=("beam", "sample", "greedy"), help="default: beam, the paper's; sample under a budget"
        )
        each.add_argument("--beams", type=_positive, metavar="N", help="this and the next four adjust --decoding")
        each.add_argument("--temperature", type=float, metavar="T", help="0 does not sample")
        each.add_argument("--top-k", type=_positive, metavar="K", help="default: 50")
        each.add_argument("--top-p", type=float, metavar="P", help="default: 0.95")
        each.add_argument("--no-repeat", type=_count, metavar="N", help="no N tokens in a row occur twice; 0 for off")
        each.add_argument("--min-new-tokens", dest="min_tokens", type=_count, metavar="N", help="in an utterance")
        each.add_argument("--max-new-tokens", dest="max_tokens", type=_positive, metavar="N", help="default: 64")
    for each in (evaluate, compare, selfplay):
        each.add_argument("--json", action="store_true", help="print every figure as JSON")
    for each in (evaluate, compare, ratings, selfplay):
        each.add_argument("--data", type=Path, required=each is not compare, metavar="DIR", help="a prepared corpus")
        each.add_argument(
            "--split",
            choices=("train",) * (each is selfplay) + ("validation", "test"),
            default="test",
            help="default: %(default)s",
        )
    for each in (evaluate, compare):
        each.add_argument(
            "--ratings", type=Path, nargs="+", action=_Distinct, default=[], metavar="SHEET", help="one from each rater"
        )
    for each in (score, evaluate, compare, reply, selfplay):
        each.add_argument("--int8", action="store_true", help="faster on a CPU, and approximate")
    return compare


def _agents(command: Command, compare: argparse.ArgumentParser) -> None:
    simulate = command("simulate", "let the agent talk to simulated users, and store every step")
    annotate = command("annotate", "add the agent's memory, analysis and plans to dialogues")
    clean = command("clean", "prune, validate and proofread annotated dialogues")
    judge = command("judge", "score dialogues on a task's ten metrics")
    review = command("review", "write a sheet on which people check annotations, or read it back")
    stats = command("stats", "count the turns, annotations and acts of a corpus or a dialogue file")
    memory = command("memory", "list, export or erase the users in an agent's memory")
    agents = compare.add_argument_group("agents", "KIND is dycop, prompted, no-memory, no-retriever or no-planner.")

    for each in (annotate, clean, judge, review):
        each.add_argument("file", type=Path, help="dialogues as JSON Lines")
    for each in (simulate, annotate):
        each.add_argument("--agent", required=True, metavar="MODEL", help=_MODEL)
        each.add_argument("--without", **_AGENT_OPTIONS["--without"])
    clean.add_argument("--model", required=True, help=_MODEL)
    clean.add_argument("--no-proofreading", action="store_true", help="only validate and prune")
    for each in (simulate, annotate, clean):
        each.add_argument("--out", type=Path, required=True, metavar="FILE", help="the same command resumes it")
    for group in (judge, agents):
        group.add_argument("--judge", required=group is judge, metavar="MODEL", help=_MODEL)
    judge.add_argument(
        "--out", type=Path, metavar="FILE", help="each dialogue's scores (default: in checkpoints/judge)"
    )
    judge.add_argument("--against", metavar="ATTRIBUTE", help="correlate the scores with people's ratings")
    for group in (simulate, agents):
        group.add_argument("--cards", type=Path, required=group is simulate, metavar="FILE", help="role cards")
        group.add_argument("--user", metavar="MODEL", help="plays the user (default: haidequanbu/ESC-Role)")
        group.add_argument("--turns", type=_positive, default=5, metavar="N", help="exchanges a card (default: 5)")
        group.add_argument("--skip", type=_count, default=0, metavar="N", help="leave out the first N cards")
        group.add_argument("--without-source", nargs="+", default=[], metavar="CORPUS", help="leave out its cards")
        group.add_argument("--region", **_AGENT_OPTIONS["--region"])
    for group in (simulate, annotate, agents):
        group.add_argument("--embedder", **_AGENT_OPTIONS["--embedder"])
    for group in (simulate, annotate, clean, judge, agents):
        group.add_argument("--limit", type=_positive, metavar="N", help="only the first N")
        _chat_models(group)
    agents.add_argument("--pairs", type=Path, metavar="FILE", help="write a blind pairwise sheet, for --ratings")
    agents.add_argument("--report", type=Path, metavar="FILE", help="write the tables and charts as HTML")

    review.add_argument("--sheet", type=Path, required=True, metavar="FILE", help=".xlsx or .csv")
    review.add_argument("--out", type=Path, metavar="FILE", help="read the sheet, and write the corrected dialogues")
    stats.add_argument("source", type=Path, help="a prepared corpus or a dialogue file")
    for each in (judge, stats):
        each.add_argument("--json", action="store_true", help="print every figure as JSON")
    memory.add_argument("store", type=Path, help="the SQLite file")
    action = memory.add_mutually_exclusive_group()
    action.add_argument("--export", metavar="USER", help="print all that is stored, as a dialogue")
    action.add_argument("--erase", metavar="USER")


def _talking(command: Command) -> None:
    chat = command("chat", "talk to an agent, in the terminal or a browser")
    chat.add_argument("--web", action="store_true", help="serve a page with the curve, map, plan and candidates")
    chat.add_argument("--name", help="the user whose memory to go on with (default in a terminal: user)")
    chat.add_argument("--data", type=Path, metavar="DIR", help="a prepared corpus, for the page's map")
    for each in (chat, command("serve", "serve an agent through an OpenAI-compatible API")):
        each.add_argument("pipeline", nargs="?", type=Path, help="a pipeline's output folder")
        each.add_argument("--agent", metavar="MODEL", help=_MODEL)
        each.add_argument("--progression", metavar="MODEL", help="scores the dialogue and chooses among replies")
        each.add_argument("--generator", metavar="MODEL", help="plays the rollouts; without an agent, it replies")
        each.add_argument("--rollouts", default="3x2x3", metavar="MODE", help=f"{_MODES} (default: %(default)s)")
        each.add_argument("--goal", help="in place of the task's")
        each.add_argument(
            "--memory", type=Path, metavar="FILE", help="keep users' dialogues here; by default nothing is kept"
        )
        each.add_argument("--host", default="127.0.0.1", help="any but loopback needs a key in HEADWAY_SERVE_KEY")
        each.add_argument("--port", type=_port, default=8000, help="default: %(default)s")
        each.add_argument("--queue", type=_positive, default=32, metavar="N", help="requests at once (default: 32)")
        for name, settings in _AGENT_OPTIONS.items():
            each.add_argument(name, **settings)
        _chat_models(each)


def _chat_models(group: argparse._ActionsContainer) -> None:
    group.add_argument("--task", help="support (default), persuasion, tutoring or a YAML file")
    group.add_argument("--seed", type=_count, default=0, metavar="N", help="of local models (default: 0)")
    group.add_argument("--temperature", type=float, metavar="T", help="default: 0.7")
    group.add_argument(
        "--max-new-tokens",
        dest="max_tokens",
        type=_positive,
        metavar="N",
        help="in a local model's message (default: 256)",
    )
    group.add_argument(
        "--precision", choices=("auto", "fp32", "bf16", "int8"), help="of local models; auto is bf16 on a GPU"
    )
    group.add_argument(
        "--concurrency", type=_positive, metavar="N", help="dialogues, and requests, at once (default: 16)"
    )
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="of an endpoint's answer (default: 120)")
    group.add_argument("--retries", type=_count, metavar="N", help="of an endpoint's request (default: 4)")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="headway", description="Train dialogue agents to reach a goal.")
    parser.add_argument("--version", action="version", version=f"headway {version('headway')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        return commands.add_parser(name, help=summary, description=description, epilog=epilog, allow_abbrev=False)

    _training(command)
    _agents(command, _progression(command))
    _talking(command)
    return parser
