from argparse import Namespace

from headway.datamodules.corpus import Corpus
from headway.models.location import locate
from headway.train.console import print_json


def run(options: Namespace) -> None:
    locate(options.model)
    Corpus(options.data)
    from headway.evaluation.evaluate import evaluate
    from headway.evaluation.tables import markdown, score_rows

    results, caption = evaluate(
        options.model, options.data, options.split, options.ratings, options.int8, options.report
    )
    if options.json:
        print_json(results)
    else:
        print(f"{markdown(score_rows(options.model, results))}\n\n{caption}")
