from argparse import Namespace

from headway.datamodules.corpus import Corpus
from headway.train.console import print_json


def run(options: Namespace) -> None:
    Corpus(options.data)
    from headway.evaluation.comparison import compare
    from headway.evaluation.tables import comparison_text

    results = compare(
        list(dict.fromkeys(options.systems)),
        options.data,
        options.output,
        options.seeds,
        options.split,
        options.ratings,
        options.int8,
        options.overrides,
    )
    if options.json:
        print_json(results)
    else:
        print(comparison_text(results))
