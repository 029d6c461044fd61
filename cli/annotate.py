from argparse import Namespace

from headway.cli.models import chosen_dialogues, finish, in_workshop, parts_of


def run(options: Namespace) -> None:
    work = options.agent, parts_of(options), chosen_dialogues(options), options.out
    finish(in_workshop(options, lambda builder: builder.annotate(*work)).summary)
