from argparse import Namespace
from itertools import islice

from headway.core.console import print_json
from headway.datamodules.reading.jsonl import count_dialogues, read_dialogues
from headway.models.loading.location import locate

GROUP = 16  # dialogues scored together


def run(options: Namespace) -> None:
    locate(options.model)
    total = count_dialogues(options.file)
    from headway.core.progress_bars import progress_bar
    from headway.models.scoring import load_scorer

    scorer = load_scorer(options.model, options.int8)
    dialogues = iter(progress_bar(read_dialogues(options.file), total=total, unit="dialogue"))
    while group := list(islice(dialogues, GROUP if total else 1)):  # a pipe gets each answer before it sends more
        for dialogue, curve in zip(group, scorer.curves([dialogue.messages for dialogue in group]), strict=True):
            print_json({"id": dialogue.id, "curve": curve}, indent=None)
