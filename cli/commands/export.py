"""The `headway export` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

HELP = "write a trained model to a folder or the Hub"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the model and where it goes."""
    parser.add_argument("run", help="a run, a model folder or a Hub id")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--to", type=Path, metavar="DIR", help="a new folder")
    target.add_argument("--push", metavar="REPO", help="a Hub repository, private unless --public")
    parser.add_argument("--merge", action="store_true", help="fold a LoRA adapter into its base model")
    parser.add_argument("--public", action="store_true", help="allow a public repository")
    parser.add_argument(
        "--allow-personal-details", action="store_true", help="push a model that may have learned personal details"
    )


def run(options: Namespace) -> None:
    """Write or push the model, and print where it now is."""
    from headway.models.loading.location import locate

    locate(options.run)

    from headway.train.publish.export import export
    from headway.train.publish.hub import push

    if options.push:
        print(push(options.run, options.push, options.merge, options.public, options.allow_personal_details))
    else:
        export(options.run, options.to, merge=options.merge)
        print(options.to)
