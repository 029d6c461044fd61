"""The shape of each structured answer. Lengths are bounded, so that any model finishes one and prompts stay small."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

MAX_ACTS = 7


def _text(limit: int) -> tuple[Any, ...]:
    """A server that does not enforce the limit has its text cut to it."""
    return Field(min_length=1, json_schema_extra={"maxLength": limit}), AfterValidator(lambda text: text[:limit])


Word = Annotated[str, *_text(30)]
Phrase = Annotated[str, *_text(120)]
Sentences = Annotated[str, *_text(300)]
Paragraph = Annotated[str, *_text(800)]


class Answer(BaseModel):
    model_config = ConfigDict(json_schema_extra={"additionalProperties": False})


class Queries(Answer):
    queries: list[Phrase] = Field(min_length=1, max_length=2)


class Recalled(Answer):
    recalled: Sentences


class Assessment(Answer):
    analysis: Sentences
    local_goal: Phrase


class Update(Answer):
    event: Phrase
    emotion: Word
    intensity: int = Field(ge=1, le=5)
    profile: Paragraph
    agenda: Sentences


class Parameters(Answer):
    content: Phrase


class Score(Answer):
    score: int = Field(ge=1, le=10)


@cache
def plan_shape(acts: tuple[str, ...]) -> Any:
    names: Any = Literal[acts]
    act: Any = create_model("Act", __base__=Answer, act=(names, ...), parameters=(Parameters, ...))
    return create_model("Plan", __base__=Answer, acts=(list[act], Field(min_length=1, max_length=MAX_ACTS)))


@cache
def contents_shape(count: int) -> Any:
    return create_model("Contents", __base__=Answer, contents=(list[Phrase], Field(min_length=count, max_length=count)))
