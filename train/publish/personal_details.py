"""What a model's notes say of the personal details in its training data, and whether that lets it be pushed."""

from collections.abc import Iterable
from typing import Any

from headway.core.errors import HeadwayError
from headway.datamodules.corpora import published, source_named
from headway.datamodules.corpus import SPLITS, Corpus
from headway.datamodules.privacy.masker import Masker
from headway.datamodules.reading.jsonl import read_dialogues
from headway.datamodules.schema import Dialogue
from headway.models.loading.location import Notes, locate_start, read_info
from headway.train.config.settings import AnyRecipe

# These are the reasons for which a model may have learned personal details.
_EXPOSURES = {
    "kept": "data that was prepared with --keep-personal-details",
    "found": "data that nothing has masked, and in which personal details were found",
    "unknown": "data of your own, by a version of Headway that did not mask it",
}


def personal_details_of(recipe: AnyRecipe) -> dict[str, Any]:
    """Return the notes' `personal_details` for a recipe's model, from its corpus and the model that it starts from.

    Returns:
        `masked` says whether the model's input is to be masked, and `names_model` by which model its names are.
        `exposure` is None, or the reason for which the model may have learned personal details.
    """
    corpus = recipe.corpus()
    start = locate_start(recipe.model.pretrained)
    starting_model = read_info(start) if start else {}
    inherited = starting_model.get("personal_details", {})
    own = (corpus.manifest.get("personal_details") if corpus else None) or {}
    masked = own.get("masked", inherited.get("masked", False))
    names_model = own.get("names_model") or inherited.get("names_model")
    return {
        "masked": masked,
        "names_model": names_model if masked else None,
        "exposure": exposure_of(starting_model) or (exposure_in(corpus) if corpus else None),
    }


def exposure_of(info: Notes) -> str | None:
    """Return the reason for which a model with these notes may have learned personal details, if there is one."""
    if "personal_details" in info:
        return info["personal_details"]["exposure"]
    if not info or _is_public(info["data"]["source"]):
        return None
    return "unknown"


def exposure_warning(exposure: str) -> str:
    """Say in a sentence why a model may repeat personal details."""
    return f"Some of this model's training is on {_EXPOSURES[exposure]}, so it may repeat people's details."


def refuse_exposed(exposure: str | None) -> None:
    """Refuse to push a model that may have learned personal details."""
    if exposure:
        raise HeadwayError(
            f"{exposure_warning(exposure)} Prepare the data with masking and train on that, or confirm the push with "
            "--allow-personal-details (in a recipe, --hub.allow_personal_details true)."
        )


def exposure_in(corpus: Corpus) -> str | None:
    """Return the `exposure` of a model that reads a corpus: by its manifest if that says, or else by search."""
    recorded = corpus.manifest.get("personal_details")
    if recorded:
        return None if recorded["masked"] else "kept"
    if _is_public(corpus.manifest.get("source")):
        return None
    return exposure_by_search(dialogue for split in SPLITS for dialogue in read_dialogues(corpus.file(split)))


def exposure_by_search(dialogues: Iterable[Dialogue]) -> str | None:
    """Return the `exposure` of a model that reads these dialogues unmasked, which is None if they hold no details."""
    masker = Masker()
    for dialogue in dialogues:
        masker.messages(dialogue.messages)
        masker.value([dialogue.goal, dialogue.briefs])
        if masker.counts:
            return "found"
    return None


def _is_public(source: str | None) -> bool:
    """Say whether this is the title of a published corpus or of the sample. Old notes have nothing else to go by."""
    return any(source == source_named(name).title for name in ("sample", *published()))
