from argparse import Namespace

from headway.agents.settings import DEFAULT_USER
from headway.cli.models import chosen_cards, finish, in_workshop, parts_of


def run(options: Namespace) -> None:
    work = options.agent, parts_of(options), options.user or DEFAULT_USER, chosen_cards(options), options.turns
    finish(in_workshop(options, lambda builder: builder.simulate(*work, options.out)).summary)
