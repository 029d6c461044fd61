from argparse import Namespace

from headway.core.console import print_json
from headway.datamodules.corpus import Corpus
from headway.datamodules.reading.jsonl import read_dialogues
from headway.evaluation.dialogue.dataset_statistics import dataset_statistics, statistics_tables
from headway.evaluation.reports.tables import markdown


def run(options: Namespace) -> None:
    groups = Corpus(options.source).read().values() if options.source.is_dir() else [read_dialogues(options.source)]
    found = dataset_statistics([dialogue for group in groups for dialogue in group])
    if options.json:
        print_json(found)
    else:
        print("\n\n".join(map(markdown, statistics_tables(found))))
