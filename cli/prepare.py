from argparse import Namespace

from headway.apps.preparing import prepare_corpus
from headway.core.console import print_json


def run(options: Namespace) -> None:
    manifest = prepare_corpus(**{name: value for name, value in vars(options).items() if name != "command"})
    if formula := manifest["acceptability"]:  # the file has each term's statistics
        manifest["acceptability"] = {"primary": formula["primary"], "others": ", ".join(list(formula["terms"])[1:])}
    print_json({key: value for key, value in manifest.items() if value is not None})
