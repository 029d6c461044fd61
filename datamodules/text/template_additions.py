"""The parts that an export adds to a chat template, marked so that Headway can take them off again.

They make other programs ask a model as Headway does. Headway builds its own prompts, and so needs the bare template.
A model that is trained from an export then inherits no private system prompt through it, either.
"""

import re

_BEGIN = "{# Headway added what follows, so that the model is asked as it was trained. #}"
_END = "{# Headway added no more. #}"
# A text literal cannot imitate the end, since it never holds a line break.
_ADDITION = re.compile(f"{re.escape(_BEGIN)}\n.*?\n{re.escape(_END)}\n", re.DOTALL)
_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r", "\t": "\\t"})


def text_literal(text: str) -> str:
    """Write any text as a Jinja string. It uses only the escapes that llama.cpp's Jinja engine knows too."""
    return f"'{text.translate(_ESCAPES)}'"


def with_additions(template: str, before: str, after: str = "") -> str:
    """Return a template that runs the Jinja statements `before`, then `template`, and then those of `after`."""
    # Jinja drops one line break at a template's end, so that one has to stay last.
    body = template.removesuffix("\n")
    final_break = template[len(body) :]
    return _marked(before) + body + (_marked(after) + final_break if after else final_break)


def without_additions(template: str) -> str:
    """Return the template that `with_additions` was given. Any other is returned as it is."""
    return _ADDITION.sub("", template)


def _marked(statements: str) -> str:
    return f"{_BEGIN}\n{statements}\n{_END}\n"
