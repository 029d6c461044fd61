"""Messages of a model-written chat that uses a tool, in the form that chat templates take."""

SYSTEM = {"role": "system", "content": "You work for Plumtree."}
_PARAMETERS = {"type": "object", "properties": {"item": {"type": "string", "description": "What was bought."}}}
TOOLS = [{"type": "function", "function": {"name": "track", "description": "Find it.", "parameters": _PARAMETERS}}]


def said(text):
    return {"role": "user", "content": text}


def answered(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def call(number):
    function = {"name": "track", "arguments": {"item": f"item{number}"}}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def calling(*numbers):
    return answered("", tool_calls=[call(number) for number in numbers])


def result(number):
    return {"role": "tool", "content": f'{{"eta_days": {number}}}', "tool_call_id": call(number)["id"], "name": "track"}


def tool_chat(calls):
    """A question, a turn with so many calls, and two replies."""
    looking = [calling(*range(calls)), *map(result, range(calls))]
    return [SYSTEM, said("Where is it?"), *looking, answered("In two days."), said("Thanks."), answered("Gladly.")]
