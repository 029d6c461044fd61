"""The `headway reply` command."""

from argparse import ArgumentParser, Namespace

from headway.cli import decoding, flags, inputs
from headway.cli.values import whole_number

HELP = "choose each dialogue's next reply by simulating its futures"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the dialogues, the lookahead, the two models and their decoding."""
    flags.add_dialogue_file(parser)
    decoding.add_rollouts_flag(parser, default="3x3x5")
    parser.add_argument(
        "--seed",
        type=whole_number,
        default=0,
        metavar="N",
        help="the seed with which the generator samples (default: %(default)s)",
    )
    decoding.add_rollout_model_flags(parser, must_rank=False)
    decoding.add_decoding_flags(parser)
    flags.add_int8_flag(parser)


def run(options: Namespace) -> None:
    """Print one JSON line for each dialogue, with the chosen reply and all the candidates."""
    from dataclasses import asdict

    from headway.agents.settings import USUAL_ROLLOUTS, Lookahead
    from headway.core.console import print_json
    from headway.models.loading.location import require_family
    from headway.models.scoring import require_scorer

    lookahead = Lookahead.chosen(options.rollouts, USUAL_ROLLOUTS, has_scorer=options.progression is not None)
    sampling = decoding.sampling_of(options, default=lookahead.decoding)
    source = inputs.open_dialogues(options, options.progression or options.generator)
    require_family(options.generator, "generator")
    if options.progression is not None:
        require_scorer(options.progression)

    from headway.agents.rollouts import RolloutPlanner
    from headway.core.progress_bars import progress_bar

    planner = RolloutPlanner.load(options.generator, options.progression, options.rollouts, sampling, options.int8)
    # A pipe has no total, and gets each answer before it sends more.
    decisions = planner.decide_all(source.dialogues, options.seed, together=source.total is not None)
    for dialogue, decision in progress_bar(decisions, total=source.total, unit="dialogue"):
        print_json({"id": dialogue.id, **asdict(decision)}, indent=None)
