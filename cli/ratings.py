from argparse import Namespace

from headway.core.errors import HeadwayError
from headway.datamodules.corpus import Corpus
from headway.datamodules.preparation.acceptability import with_acceptability
from headway.evaluation.progression.ratings import write_sheet


def run(options: Namespace) -> None:
    corpus = Corpus(options.data)
    splits = corpus.read()
    dialogues = with_acceptability(splits)[options.split] or splits[options.split]
    if not dialogues:
        raise HeadwayError(f"{corpus.file(options.split)} holds no dialogue.")
    sentences = write_sheet(options.out, dialogues, options.dialogues, options.seed)
    print(
        f"{options.out} has {sentences} sentences. Give each rater a copy, in which to rate every sentence: "
        "1 if it moves toward the goal, -1 if away from it, and 0 if neither."
    )
