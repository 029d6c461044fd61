from argparse import Namespace
from pathlib import Path
from typing import Any

from headway.agents.synthesis.datasets import DatasetBuilder
from headway.cli.models import chosen_dialogues, in_workshop, require_no_failure
from headway.core.console import print_json
from headway.core.errors import HeadwayError
from headway.core.files import short_hash
from headway.datamodules.preparation.acceptability import numeric_attributes
from headway.evaluation.dialogue.judge import against_people, judge_all, judge_settings, summarise
from headway.evaluation.reports.tables import figure, markdown


def run(options: Namespace) -> None:
    dialogues = chosen_dialogues(options)
    if options.against and options.against not in (known := numeric_attributes(dialogues)):
        raise HeadwayError(
            f"No dialogue has a number for '{options.against}'. They have: {', '.join(known) or 'none'}."
        )

    async def work(builder: DatasetBuilder) -> dict[str, Any]:
        backends, task = builder.backends, builder.task
        name = f"{options.file.stem}-{short_hash(judge_settings(options.judge, task, backends))}.jsonl"
        out = options.out or Path("checkpoints/judge", name)
        outcome = await judge_all(backends, options.judge, task, dialogues, out)
        found = outcome.summary | summarise(list(outcome.dialogues.values()), task) | {"file": str(out)}
        return found | (
            {"against": against_people(outcome, dialogues, options.against, task)} if options.against else {}
        )

    found = in_workshop(options, work)
    if options.json:
        print_json(found)
    else:
        print(markdown([["", "score"], *([m, figure(s["mean"], s["interval"])] for m, s in found["metrics"].items())]))
        if options.against:
            rows = ([name, figure(score["r"], score["interval"])] for name, score in found["against"].items())
            print("\n" + markdown([["", f"r with {options.against}"], *rows]))
        print(
            f"\nDialogues: {found['dialogues']}, and {found['failed']} that failed; 95% intervals in brackets. "
            f"Failed judgments: {found['failed_judgments']}. "
            f"Tokens: {found['prompt_tokens']:,} read, {found['completion_tokens']:,} written. Scores: {found['file']}."
        )
    require_no_failure(found["failed"])
