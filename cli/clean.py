from argparse import Namespace

from headway.cli.models import chosen_dialogues, finish, in_workshop


def run(options: Namespace) -> None:
    work = options.model, chosen_dialogues(options), options.out, not options.no_proofreading
    finish(in_workshop(options, lambda builder: builder.clean(*work)).summary)
