from argparse import Namespace

from headway.core.console import print_json
from headway.datamodules.corpus import Corpus
from headway.models.loading.location import locate


def run(options: Namespace) -> None:
    locate(options.model)
    Corpus(options.data)
    from headway.evaluation.progression.evaluate import evaluate
    from headway.evaluation.reports.tables import markdown, score_rows

    results, caption = evaluate(
        options.model, options.data, options.split, options.ratings, options.int8, options.report
    )
    if options.json:
        print_json(results)
    else:
        print(f"{markdown(score_rows(options.model, results))}\n\n{caption}")
