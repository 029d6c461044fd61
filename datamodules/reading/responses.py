"""What chat APIs return: the reply inside a response, and the items of OpenAI's Responses API, which have no role."""

from typing import Any

Fields = dict[str, Any]


def reply_in(response: Any) -> Any:
    """Return the reply in an API's whole response. Anything else is returned as it is."""
    if not isinstance(response, dict):
        return response
    choices = response.get("choices")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        return choices[0].get("message") or choices[0].get("text") or response
    return response.get("output") or response.get("message") or response


def as_chat_messages(items: list[Any]) -> list[Any]:
    """Turn a list's tool calls, results and reasoning into messages. Its other items stay as they are."""
    messages: list[Any] = []
    turn: Fields = {}  # The assistant's reasoning and calls are separate items, which make up one message.
    for item in items:
        kind = str(item.get("type")) if isinstance(item, dict) and "role" not in item else ""
        is_call = kind.endswith("_call") and "call_id" in item
        if is_call or (kind == "reasoning" and "summary" in item):
            if not turn:
                turn = {"role": "assistant", "content": ""}
                messages.append(turn)
            if is_call:
                turn.setdefault("tool_calls", []).append(_call(item))
            elif thought := _thought(item):
                turn["reasoning"] = f"{turn.get('reasoning', '')}\n\n{thought}".strip()
            continue
        if kind.endswith("_call_output") and "call_id" in item:
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item.get("output")})
        elif turn and "tool_calls" not in turn and isinstance(item, dict) and item.get("role") == "assistant":
            turn |= item
        else:
            messages.append(item)
        turn = {}
    return messages


def _call(item: Fields) -> Fields:
    """Return a call in the chat format. A tool that is no function has an `input` or an `action` for arguments."""
    arguments = item.get("arguments", {name: item[name] for name in ("input", "action") if name in item})
    function = {"name": item.get("name", item["type"].removesuffix("_call")), "arguments": arguments}
    return {"id": item["call_id"], "type": "function", "function": function}


def _thought(item: Fields) -> str:
    parts = item.get("content") or item["summary"]
    if not isinstance(parts, list):
        return str(parts or "")
    return "\n\n".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in parts)
