"""The `headway selfplay` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from headway.cli import decoding, flags
from headway.cli.values import comma_separated, positive_number

HELP = "let a generator finish real dialogues, with and without rollouts"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the modes to compare, the models that play and measure, and the contexts."""
    parser.add_argument(
        "--modes",
        nargs="+",
        default=["none", "best-of-3", "2x2x3", "3x3x5"],
        metavar="MODE",
        help=f"the modes to compare: {decoding.MODES_HELP} (default: none best-of-3 2x2x3 3x3x5)",
    )
    parser.add_argument(
        "--scorer",
        metavar="MODEL",
        help="a second progression model, which scores the finished dialogues and has no part in choosing replies",
    )
    parser.add_argument(
        "--intent",
        metavar="MODEL",
        help="an intent classifier, which measures how often the user agrees to what is asked",
    )
    parser.add_argument(
        "--sentiment-model",
        metavar="NAME",
        help="the classifier that measures sentiment (default: the one that the corpus was prepared with)",
    )
    parser.add_argument(
        "--sentiment-labels",
        type=comma_separated,
        metavar="A,B",
        help="the sentiment classifier's classes in order, if it has no names for them",
    )
    parser.add_argument(
        "--seeds",
        type=positive_number,
        default=1,
        metavar="N",
        help="how often each context is played, each time with another seed (default: 1)",
    )
    parser.add_argument("--limit", type=positive_number, metavar="N", help="play only the first N contexts")
    parser.add_argument(
        "--context",
        type=positive_number,
        default=10,
        metavar="N",
        help="how many real utterances each play begins with (default: 10)",
    )
    parser.add_argument(
        "--utterances",
        type=positive_number,
        default=10,
        metavar="N",
        help="how many utterances the generator adds (default: 10)",
    )
    flags.add_output_flag(parser, default="checkpoints/selfplay")
    parser.add_argument("--report", type=Path, metavar="FILE", help="write the modes side by side as one HTML page")
    decoding.add_rollout_model_flags(parser)
    decoding.add_decoding_flags(parser)
    flags.add_json_flag(parser)
    flags.add_corpus_flags(parser, splits=("train", "validation", "test"))
    flags.add_int8_flag(parser)


def run(options: Namespace) -> None:
    """Play the dialogues that `--output` still lacks, and print the table of all of them."""
    from headway.agents.settings import Lookahead
    from headway.core.console import print_json
    from headway.datamodules.corpus import Corpus

    lookaheads = map(Lookahead.parse, options.modes)
    modes = {mode: decoding.sampling_of(options, default=mode.decoding) for mode in lookaheads}
    corpus = Corpus(options.data)
    _check_flags(options)

    from headway.evaluation.dialogue.selfplay_run import SelfplaySettings, run_selfplay

    settings = SelfplaySettings(
        corpus=corpus,
        split=options.split,
        context_length=options.context,
        limit=options.limit,
        modes=modes,
        seeds=options.seeds,
        utterances=options.utterances,
        generator=options.generator,
        progression=options.progression,
        int8=options.int8,
        independent_scorer=options.scorer,
        intent_model=options.intent,
        sentiment_model=options.sentiment_model,
        sentiment_labels=options.sentiment_labels,
        output=options.output,
        report=options.report,
    )
    finished = run_selfplay(settings)
    if finished is None:  # Only the first of several processes reports.
        return
    if options.json:
        print_json(finished.as_json())
    else:
        print(finished.text())
    if options.report:
        finished.write_report(options.report)


def _check_flags(options: Namespace) -> None:
    from headway.core.errors import HeadwayError
    from headway.models.loading.location import require_family
    from headway.models.scoring import require_scorer

    if options.utterances < 2:
        raise HeadwayError("--utterances must be at least 2, so that both sides speak.")
    require_family(options.generator, "generator")
    for model in (options.progression, options.scorer):
        if model:
            require_scorer(model)
