"""The systems of a trial. Each is named MODEL or HOW:MODEL, where HOW is a way to look ahead or a kind of agent."""

import re
from dataclasses import dataclass
from pathlib import Path

from headway.agents.backend import backend_identity, kind_of, training_info
from headway.agents.settings import VARIANTS, Lookahead, Parts
from headway.core.errors import HeadwayError, suggest
from headway.models.loading.location import knows_plans, locate, used_as
from headway.models.loading.weights_digest import weights_digest

_LOOKS_AHEAD = re.compile(r"none|best-of-\d*|\d+[x×]\d.*", re.IGNORECASE)
_PLANS_ALONE = Parts(memory=False, retriever=False)


@dataclass(frozen=True)
class System:
    """One of the assistants that are compared.

    Attributes:
        name: What the results call it.
        model: The run, folder, Hub id or endpoint that speaks.
        is_generator: Whether that is a generator, and not a chat model.
        lookahead: The rollouts by which a generator chooses its replies, if it does.
        variant: The key of `VARIANTS` that the name begins with, if it does.
        parts: The parts of the agent that a chat model is asked through. Without any, it is asked for bare replies.
    """

    name: str
    model: str
    is_generator: bool
    lookahead: Lookahead | None = None
    variant: str | None = None
    parts: Parts | None = None

    @classmethod
    def parse(cls, text: str, name: str | None = None) -> "System":
        """Read a name such as "runs/mine", "2x2x3:runs/mine" or "no-memory:NAME@URL", and check its model."""
        how, model = _split(text)
        info = training_info(model)
        family = used_as(info)
        if family not in ("generator", "planner", ""):
            raise HeadwayError(f"{model} is a model of the {family} family, which does not speak.")
        is_generator = family == "generator"
        name = name or text
        if how in VARIANTS:
            if is_generator:
                raise HeadwayError(f"{text}: the agent needs a chat model, and {model} is a generator.")
            return cls(name, model, is_generator, variant=how, parts=VARIANTS[how])
        if how and how.lower() != "none":
            if not is_generator:
                raise HeadwayError(f"{text}: rollouts need a generator that Headway trained, which {model} is not.")
            return cls(name, model, is_generator, Lookahead.parse(how))
        # A model that learned to plan each reply is asked as it was trained.
        learned_plans = family == "planner" and knows_plans(info)
        return cls(name, model, is_generator, parts=_PLANS_ALONE if learned_plans else None)


def _split(text: str) -> tuple[str, str]:
    """Return HOW, which may be empty, and MODEL. A path and an endpoint's name may hold colons of their own."""
    how, colon, model = text.partition(":")
    if not colon or Path(text).expanduser().exists():
        return "", text
    if how in VARIANTS or _LOOKS_AHEAD.fullmatch(how):
        if not model:
            raise HeadwayError(f"'{text}' lacks its model, as in {how}:checkpoints/generator/small.")
        return how, model
    if kind_of(text).local:
        raise HeadwayError(
            f"'{text}' is no system. Write MODEL, rollouts such as 2x2x3:MODEL, or an agent such as dycop:MODEL. "
            f"{suggest(how, VARIANTS)}"
        )
    return "", text


def is_chat_model(model: str | None) -> bool:
    """Say whether a model is asked through a back end, as all but generators are."""
    return model is not None and used_as(training_info(model)) != "generator"


def model_version(model: str | None) -> str | None:
    """Return a text that changes when a model does.

    Unlike a job's identity, it has an endpoint's address: that may be all that tells two compared models apart.
    """
    if model is None or not kind_of(model).local:
        return model
    location = locate(model)
    weights = weights_digest(location) if Path(location).is_dir() else None
    return f"{backend_identity(model)} {weights}"
