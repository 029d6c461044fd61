"""Cross-fitting: a corpus in two halves, each with a user and an outcome model that know nothing of the other half.

Rollouts and online training use the first half's models, and a trial measures with the second's. What an assistant has
learned of one half's errors then earns it nothing.
"""

import logging
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from headway.core.errors import HeadwayError
from headway.core.files import require_empty, short_hash
from headway.datamodules.corpus import Corpus, Splits, write_corpus
from headway.datamodules.preparation.splits import inseparable_groups
from headway.datamodules.schema import Dialogue
from headway.train.config.settings import AnyRecipe, HubSettings
from headway.train.runs.run_folder import RunFolder
from headway.train.training import train

log = logging.getLogger(__name__)
NAMES = ("first", "second")
# A half's models get seeds of their own, so that neither starts from the random weights of a system that is measured.
_SEED_STEP = 1000


@dataclass(frozen=True)
class Half:
    """The folder of one half, which holds an ordinary prepared corpus and two ordinary runs."""

    folder: Path

    @property
    def data(self) -> Path:
        """Half of the training and validation dialogues, with the whole test split."""
        return self.folder / "data"

    @property
    def user(self) -> Path:
        """The generator that plays the user."""
        return self.folder / "user"

    @property
    def outcome(self) -> Path:
        """The progression model whose forecast is the outcome."""
        return self.folder / "outcome"

    def fit(self, run: Path, recipe: AnyRecipe) -> None:
        """Train or resume `user` or `outcome`, by a recipe whose corpus and folder are replaced by this half's."""
        log.info("The %s half's %s model:", self.folder.name, run.name)
        own_settings = {
            "output": str(run),
            "seed": recipe.seed + _SEED_STEP * (1 + NAMES.index(self.folder.name)),
            "data": recipe.data.model_copy(update={"path": str(self.data)}),
            "hub": HubSettings(),  # The recipe may be that of a model which was pushed.
            "wandb": recipe.wandb.model_copy(update={"name": f"{self.folder.name}-half-{run.name}"}),
        }
        train(recipe.model_copy(update=own_settings))


def usual_folder(corpus: Corpus, recipes: Sequence[str | None]) -> Path:
    """Return where a corpus's halves are kept by default. Other dialogues, or other named recipes, get another."""
    version = short_hash([corpus.checksums(), recipes])[:6]
    return Path("checkpoints", "halves", f"{corpus.folder.absolute().name}-{version}")


def halves_in(folder: Path) -> tuple[Half, Half]:
    """Return the half to optimise against and the half to measure with, whether or not they exist yet."""
    return Half(folder / NAMES[0]), Half(folder / NAMES[1])


def cross_fit(
    corpus: Corpus,
    folder: Path,
    user: AnyRecipe | None,
    outcome: AnyRecipe | None,
    for_training: bool,
    insist: Collection[str] = (),
) -> tuple[Half, Half]:
    """Split a corpus, and fit the models that its halves still lack.

    Args:
        corpus: The whole corpus.
        folder: The folder of the halves.
        user: The recipe of the users, if any are wanted.
        outcome: The recipe of the outcome models, if any are wanted.
        for_training: Whether the first half gets a user too. Only online training needs that one.
        insist: Which of "user" and "outcome" must be of these very recipes. Otherwise a finished run is kept.
    """
    first, second = _split_in_two(corpus, folder)
    # The outcome models come first, as they are quicker to fit and fail on a corpus without outcomes.
    wanted = [(second, second.outcome, outcome), (first, first.outcome, outcome), (second, second.user, user)]
    if for_training:
        wanted.append((first, first.user, user))
    for half, run, recipe in wanted:
        if recipe and (run.name in insist or not RunFolder(run).summary()):
            half.fit(run, recipe)
    return first, second


def _split_in_two(corpus: Corpus, folder: Path) -> tuple[Half, Half]:
    """Write the two halves' corpora, unless they are there. The same corpus is always split in the same way."""
    halves = halves_in(folder)
    checksums = corpus.checksums()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        missing = []
        for number, half in enumerate(halves):
            if not (half.data / "manifest.json").exists():
                require_empty(half.data)
                missing.append(number)
            elif Corpus(half.data).manifest.get("half", {}).get("of") != checksums:
                raise HeadwayError(
                    f"{folder} holds the halves of other dialogues than {corpus.folder} has now. "
                    "Delete it, or choose another --halves."
                )
        parts = _divided(corpus) if missing else []
        for number in missing:
            dialogues = [dialogue for split in parts[number].values() for dialogue in split]
            counts = {
                "splits": {name: len(split) for name, split in parts[number].items()},
                "with_outcome": sum(dialogue.acceptability is not None for dialogue in dialogues),
                "with_plans": sum(any(message.plan for message in dialogue.messages) for dialogue in dialogues),
            }
            origin = {"half": {"name": NAMES[number], "of": checksums}}
            write_corpus(halves[number].data, parts[number], corpus.manifest | counts | origin)
    return halves


def _divided(corpus: Corpus) -> list[Splits]:
    """Divide the validation split too, since an outcome model is fitted or calibrated on it."""
    splits = corpus.read()
    by_participant = corpus.manifest.get("split_by") == "participant"
    training = _two_parts(splits["train"], by_participant)
    validation = _two_parts(splits["validation"], by_participant)
    if not all(training):
        raise HeadwayError(
            f"{corpus.file('train')} cannot be split in two: it has one dialogue, or participants link them all."
        )
    return [splits | {"train": training[half], "validation": validation[half]} for half in (0, 1)]


def _two_parts(dialogues: Sequence[Dialogue], by_participant: bool) -> tuple[list[Dialogue], list[Dialogue]]:
    groups = inseparable_groups(dialogues, by_participant)
    random.Random(0).shuffle(groups)
    parts: tuple[list[Dialogue], list[Dialogue]] = ([], [])
    for group in sorted(groups, key=len, reverse=True):  # The small groups come last, and even the two out.
        min(parts, key=len).extend(dialogues[index] for index in group)
    return parts
