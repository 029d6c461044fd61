import logging
from argparse import Namespace

from headway.agents.settings import DEFAULT_USER
from headway.cli.models import chosen_cards, in_workshop, require_no_failure
from headway.core.console import print_json
from headway.core.errors import HeadwayError
from headway.evaluation.dialogue.agent_comparison import System, compare_agents, comparison_tables
from headway.evaluation.dialogue.pairwise import read_pairs, write_pairs
from headway.evaluation.reports.pages import check_page, write_page
from headway.evaluation.reports.tables import figure, markdown

log = logging.getLogger(__name__)


def run(options: Namespace) -> None:
    systems = [System.parse(name, options.overrides) for name in dict.fromkeys(options.systems)]
    if not options.judge:
        raise HeadwayError("Comparing agents needs --judge MODEL.")
    if options.overrides and not any(system.recipe for system in systems):
        raise HeadwayError(f"Unexpected '{options.overrides[0]}': there is no recipe for it to override.")
    if (options.pairs or options.ratings) and len(systems) < 2:
        raise HeadwayError("A pairwise sheet needs at least two systems.")
    if options.report:
        check_page(options.report)
    if leaked := tuple(sorted({corpus for system in systems for corpus in system.corpora()})):
        log.info("Cards derived from %s are left out, since a system was tuned on that.", ", ".join(leaked))
    work = systems, options.user or DEFAULT_USER, options.judge, chosen_cards(options, leaked), options.turns
    results, played = in_workshop(options, lambda builder: compare_agents(builder, *work, options.output))
    tables, people, agreement = comparison_tables(results), None, ""
    if options.ratings:
        results["people"] = people = read_pairs(options.ratings, played)
        agreement = (
            f"The raters' agreement is {figure(people['agreement'])}, and their kappa {figure(people['kappa'])}."
        )
        rows = ([name, *map(str, counts.values())] for name, counts in people["against"].items())
        tables.append((agreement, [[f"{systems[0].name} against", "win", "tie", "lose"], *rows]))
    if options.json:
        print_json(results)
    else:
        print("\n\n".join(f"{markdown(rows)}\n\n{caption}" for caption, rows in tables))
    if options.report:
        charts = {"people": people, "first": systems[0].name, "agreement": agreement}
        write_page(options.report, "agents.html", "Agent comparison", tables, **charts)
    if options.pairs and not options.ratings:
        count = write_pairs(options.pairs, played, options.seed)
        log.info("%s has %d pairs. Each rater fills `better` in a copy with A, B or tie.", options.pairs, count)
    require_no_failure(results["failed_cards"])
