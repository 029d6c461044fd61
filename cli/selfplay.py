import logging
import os
from argparse import Namespace

from headway.agents.settings import Lookahead
from headway.cli.decoding import sampling_of
from headway.core.console import print_json
from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus
from headway.datamodules.preparation.acceptability import NEEDS_ACCEPTABILITY, with_acceptability
from headway.models.loading.location import require_family
from headway.models.scoring import require_scorer

log = logging.getLogger(__name__)


def run(options: Namespace) -> None:
    modes = list(dict.fromkeys(map(Lookahead.parse, options.modes)))
    sampling = sampling_of(options, max(modes, key=lambda mode: mode.has_budget).decoding)
    corpus = Corpus(options.data)
    if options.utterances < 2:
        raise HeadwayError("--utterances must be at least 2, so that both sides speak.")
    require_family(options.generator, "generator")
    for model in filter(None, (options.progression, options.scorer)):
        require_scorer(model)
    from headway.core.processes import take_own_device
    from headway.evaluation.dialogue.selfplay import Experiment, choose_contexts
    from headway.evaluation.dialogue.selfplay_results import measures, result_table, results, write_selfplay_report
    from headway.evaluation.reports.report import check_report
    from headway.evaluation.reports.tables import markdown
    from headway.models.encoders.sentiment import Sentiment
    from headway.models.loading.location import locate, read_info
    from headway.models.scorers.regressor import IntentClassifier
    from headway.models.scoring import load_scorer

    if options.report:
        check_report(options.report)
        outcome = read_info(locate(options.progression))["recipe"]["data"]["outcome"]
        if not (training := with_acceptability(corpus.read(), outcome)["train"]):
            raise HeadwayError(
                f"The report's map needs dialogues in {corpus.file('train')} with {NEEDS_ACCEPTABILITY}."
            )
    take_own_device()
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    intent = IntentClassifier(options.intent) if options.intent else None
    sentiment_model = options.sentiment_model or corpus.manifest.get("sentiment_model")
    sentiment = Sentiment(sentiment_model, cache=True) if sentiment_model and rank == 0 else None
    contexts, counts = choose_contexts(corpus, options.split, options.context, intent)
    experiment = Experiment(
        options.output,
        contexts[: options.limit],
        modes,
        options.seeds,
        options.generator,
        options.progression,
        sampling,
        options.utterances,
        options.int8,
    )
    try:
        experiment.run(rank, processes)
    except KeyboardInterrupt:
        log.info("Interrupted. The same command resumes.")
        raise
    if rank:
        return
    played, guide = experiment.wait(), load_scorer(options.progression, cache=True)
    independent = load_scorer(options.scorer, cache=True) if options.scorer else None
    found = results(experiment, played, measures(options.context, guide, independent, sentiment, intent))
    caption, rows = table = result_table(found)
    if options.json:
        print_json(found | {"counts": counts})
    else:
        filters = ", ".join(f"{count} {name}" for name, count in counts.items())
        print(f"{markdown(rows)}\n\n{caption}\nDialogues: {filters}.")
    if options.report:
        write_selfplay_report(options.report, experiment, played, guide, training, table)
