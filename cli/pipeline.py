import logging
from argparse import Namespace

from headway.apps.pipeline import Pipeline, score_lines
from headway.core.console import print_json

log = logging.getLogger(__name__)


def run(options: Namespace) -> None:
    pipeline = Pipeline(options.file, options.output)
    results = pipeline.run()
    if options.json:
        print_json(results)
    else:
        print(score_lines(results))
    if pipeline.stages.keys() & {"generator", "planner"}:
        log.info("Talk to it: headway chat %s", pipeline.folder)
