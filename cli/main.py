"""The command line's grammar. Each command's work is in the module of its name, imported only when it runs."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

_MODES = "none, best-of-3, 3x3x5 (candidates x rollouts x utterances), or with a budget 8x1x3@2s or 8x1x3@500t"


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


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="headway", description="Train dialogue agents to reach a goal.")
    parser.add_argument("--version", action="version", version=f"headway {version('headway')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        return commands.add_parser(name, help=summary, description=description, epilog=epilog, allow_abbrev=False)

    demo = command("demo", "train three small models on the bundled sample and try them")
    demo.add_argument(
        "--output", type=Path, default=Path("checkpoints/demo"), metavar="DIR", help="default: %(default)s"
    )

    prepare = command("prepare", "turn a corpus into training, validation and test files")
    prepare.add_argument("corpus", help="p4g, esconv, casino, books, sample, or dialogues for your own JSON Lines")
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
    prepare.add_argument("--keep-broken-pledges", action="store_true", help="turn off p4g's pledge filter")
    prepare.add_argument("--outcome", metavar="NAME", help="the primary attribute of acceptability")
    prepare.add_argument("--attributes", type=_names, metavar="A,B", help="its other attributes; '' for none")
    prepare.add_argument("--sentiment-model", metavar="NAME", help="the classifier that adds the attribute `sentiment`")
    prepare.add_argument(
        "--sentiment-labels", type=_names, metavar="A,B", help="its classes in order, if it has no names for them"
    )

    overrides = "Any recipe setting can follow as --section.key VALUE."
    preview = command("preview", "show a recipe's examples, steps and memory without training", epilog=overrides)
    preview.add_argument("recipe", help="a shipped name or a YAML file; it must come first")
    preview.add_argument("--examples", type=_count, default=2, metavar="N", help="how many to show (default: 2)")
    preview.add_argument("--dump", type=Path, metavar="FILE", help="write a planner's examples in TRL's format")
    preview.add_argument("--launch", type=Path, metavar="FILE", help="estimate for this Accelerate config file")
    preview.add_argument("--processes", type=_count, metavar="N", help="estimate for this many processes")

    command("train", "train or resume a recipe")

    export = command("export", "write a trained model to a folder or the Hub")
    export.add_argument("run", help="a run, a model folder or a Hub id")
    target = export.add_mutually_exclusive_group(required=True)
    target.add_argument("--to", type=Path, metavar="DIR", help="a new folder")
    target.add_argument("--push", metavar="REPO", help="a Hub repository, private unless --public")
    export.add_argument("--merge", action="store_true", help="fold a LoRA adapter into its base model")
    export.add_argument("--public", action="store_true", help="allow a public repository")

    score = command("score", "print each dialogue's progression curve")
    score.add_argument("model", help="a progression run, model folder or Hub id")
    score.add_argument("file", type=Path, help="dialogues as JSON Lines")

    evaluate = command("evaluate", "score a progression model beside two baselines")
    evaluate.add_argument("model", help="a progression run, model folder or Hub id")
    evaluate.add_argument("--report", type=Path, metavar="FILE", help="write the map, curves and transcripts as HTML")

    compare = command("compare", "train and score several systems over several seeds", epilog=overrides)
    compare.add_argument("systems", nargs="+", metavar="SYSTEM", help="a progression recipe, or a trained model")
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
        "--modes", nargs="+", default=["none", "best-of-3", "2x2x3", "3x3x5"], metavar="MODE", help=_MODES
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
            "--decoding", choices=("beam", "sample", "greedy"), help="`beam` is the paper's beam sampling (default)"
        )
        each.add_argument("--beams", type=_positive, metavar="N", help="this and the next three adjust --decoding")
        each.add_argument("--temperature", type=float, metavar="T", help="0 does not sample")
        each.add_argument("--top-k", type=_positive, metavar="K")
        each.add_argument("--top-p", type=float, metavar="P")
        each.add_argument("--min-new-tokens", dest="min_tokens", type=_count, metavar="N", help="in an utterance")
        each.add_argument("--max-new-tokens", dest="max_tokens", type=_positive, metavar="N", help="default: 64")
    for each in (evaluate, compare, selfplay):
        each.add_argument("--json", action="store_true", help="print every figure as JSON")
    for each in (evaluate, compare, ratings, selfplay):
        each.add_argument("--data", type=Path, required=True, metavar="DIR", help="a prepared corpus")
        each.add_argument("--split", choices=("validation", "test"), default="test", help="default: %(default)s")
    for each in (evaluate, compare):
        each.add_argument("--ratings", type=Path, nargs="+", default=[], metavar="SHEET", help="one from each rater")
    for each in (score, evaluate, compare, reply, selfplay):
        each.add_argument("--int8", action="store_true", help="faster on a CPU, and approximate")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser = build_parser()
    if words[:1] == ["train"]:  # shares its grammar with `accelerate launch -m headway.train`
        options = argparse.Namespace(command="train", words=words[1:])
    elif words[:1] in (["preview"], ["compare"]):
        options, overrides = parser.parse_known_args(words)
        options.overrides = overrides
    else:
        options = parser.parse_args(words or ["--help"])
    from headway.train.console import run_command

    run_command(lambda: import_module(f"headway.cli.{options.command}").run(options))
