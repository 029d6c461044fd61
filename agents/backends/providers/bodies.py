"""Writing a request's body with the optional fields that a server takes, and finding the one that it refused.

No seed or token limit is ever sent: Gemini refuses the first, and spends the second on thinking.
"""

import json
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from headway.datamodules.text.prompts import Chat

Body = dict[str, Any]


class Feature(NamedTuple):
    """Something that a request can do without.

    Attributes:
        complaint: A pattern for the errors in which servers refuse it.
        loss: What doing without it means for the user.
    """

    complaint: str
    loss: str


_ABOUT_THE_FORMAT = r"response_format|json[_ ](schema|object|output|mode)|response_?schema|structured output|grammar"
FEATURES = {
    "temperature": Feature(r"\btemperature\b", "it samples at its own"),
    "stream_options": Feature("stream_options|include_usage", "streamed tokens may not be counted"),
    "stream": Feature(r"\bstream(ing)?\b", "replies come whole"),
    "json_schema": Feature(_ABOUT_THE_FORMAT, "the schema goes in the prompt"),
    "json_object": Feature(_ABOUT_THE_FORMAT, "only the prompt asks for JSON"),
}


def refused_feature(complaint: str, body: Body) -> str | None:
    """Return the name of the feature in `body` that a server's error is about, if there is one."""
    used = {*body, body.get("response_format", {}).get("type")}
    for name, feature in FEATURES.items():
        if name in used and re.search(feature.complaint, complaint, re.IGNORECASE):
            return name
    return None


def with_schema_shown(chat: Chat, schema: dict[str, Any]) -> Chat:
    """Return the messages with the schema at the end, for a model that no server holds to it."""
    *earlier, last = chat
    request = f"Answer with one JSON object that fits this schema, and nothing else: {json.dumps(schema)}"
    if last["role"] != "user":
        return [*chat, {"role": "user", "content": request}]
    return [*earlier, last | {"content": f"{last['content']}\n\n{request}"}]


def body_of(
    model: str, chat: Chat, temperature: float, schema: dict[str, Any] | None, stream: bool, without: Collection[str]
) -> Body:
    """Return a request's JSON, which has none of the features that `without` names."""
    body: Body = {"model": model, "messages": chat}
    if "temperature" not in without:
        body["temperature"] = temperature
    if stream and "stream" not in without:
        body["stream"] = True
        if "stream_options" not in without:
            body["stream_options"] = {"include_usage": True}
    if schema and "json_schema" not in without:
        json_schema = {"name": "answer", "schema": schema, "strict": True}
        body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
    elif schema and "json_object" not in without:
        body["response_format"] = {"type": "json_object"}
    return body
