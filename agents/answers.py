"""The shape of each structured answer. Lengths are bounded, so that any model finishes one and prompts stay small.

Models are sent these classes' JSON schemas, which hold each class's name and its fields in order. Renaming or
reordering any of them therefore changes what models are asked.
"""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo

MAX_ACTS = 7


def _at_most(characters: int) -> tuple[FieldInfo, AfterValidator]:
    """Bound a text's length in its schema. If a server does not enforce the bound, the text is cut to it."""
    bound = Field(min_length=1, json_schema_extra={"maxLength": characters})
    cut = AfterValidator(lambda text: text[:characters])
    return bound, cut


Word = Annotated[str, *_at_most(30)]
Phrase = Annotated[str, *_at_most(120)]
Sentences = Annotated[str, *_at_most(300)]
Paragraph = Annotated[str, *_at_most(800)]


def _finish_schema(schema: dict[str, Any]) -> None:
    """Allow no other fields, and take out the class's docstring, which is for maintainers and not for models."""
    schema["additionalProperties"] = False
    schema.pop("description", None)


class Answer(BaseModel):
    """The base of every answer that a model gives as JSON."""

    model_config = ConfigDict(json_schema_extra=_finish_schema)


class Queries(Answer):
    """What the agent wants to look up among the user's stored messages."""

    queries: list[Phrase] = Field(min_length=1, max_length=2)


class Recalled(Answer):
    """A summary of what the retrieved notes say about the last message."""

    recalled: Sentences


class Assessment(Answer):
    """The agent's reading of the situation, and what it wants from this turn."""

    analysis: Sentences
    local_goal: Phrase


class Update(Answer):
    """What an exchange adds to the memory: an event with its emotion, and the profile and agenda written anew."""

    event: Phrase
    emotion: Word
    intensity: int = Field(ge=1, le=5)
    profile: Paragraph
    agenda: Sentences


class Parameters(Answer):
    """What one act of a plan is to convey."""

    content: Phrase


class Score(Answer):
    """A judge's score on one rubric."""

    score: int = Field(ge=1, le=10)


@cache
def plan_shape(acts: tuple[str, ...], contents: bool = True) -> type[Answer]:
    """Return the shape of a plan that may use only these acts. With `contents`, each says what it is to convey."""
    # These two types are made at run time, where a type checker cannot follow.
    act_name: Any = Literal[acts]
    parameters: dict[str, Any] = {"parameters": (Parameters, ...)} if contents else {}
    act: Any = create_model("Act", __base__=Answer, act=(act_name, ...), **parameters)
    length = Field(min_length=1, max_length=MAX_ACTS)
    return create_model("Plan", __base__=Answer, acts=(list[act], length))


@cache
def contents_shape(count: int) -> type[Answer]:
    """Return the shape of an answer whose `contents` say what each of `count` given acts conveys."""
    length = Field(min_length=count, max_length=count)
    return create_model("Contents", __base__=Answer, contents=(list[Phrase], length))
