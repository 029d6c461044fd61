"""The Modelfile with which Ollama serves an export's GGUF file.

Ollama's templates are written in Go's language, and an export's is in Jinja. So the export's template is tried on short
chats, to learn the text that it puts between the messages, and the Go template puts the same text there.
"""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

from transformers import AutoTokenizer, PreTrainedTokenizerFast

from headway.models.settings import Sampling
from headway.train.publish.gguf import GGUF_FILE

log = logging.getLogger(__name__)

MODELFILE = "Modelfile"
# No system prompt holds these stand-ins, whose first character is reserved for private use.
_SYSTEM = "\ue000system"
_SAID = "\ue000said"
_ESCAPES = {"\\": "\\\\", '"': "\\x22", "\n": "\\n"}  # Three quotes in a row would end the Modelfile's value.


class _Gaps(NamedTuple):
    """The text that a template puts before each message, by the message's place in the chat, and after the last."""

    only_user: str
    first_user: str
    middle_user: str
    last_user: str
    first_assistant: str
    later_assistant: str
    end: str

    def around(self, roles: Sequence[str]) -> list[str]:
        """Return the text before each message of a chat that ends with the user's, and then that after the last."""
        texts = []
        for index, role in enumerate(roles):
            is_last = index == len(roles) - 1
            if role == "assistant":
                texts.append(self.later_assistant if index else self.first_assistant)
            elif index:
                texts.append(self.last_user if is_last else self.middle_user)
            else:
                texts.append(self.only_user if is_last else self.first_user)
        return [*texts, self.end]


def write_modelfile(folder: Path, sampling: Sampling, stop_token: int, context_tokens: int) -> None:
    """Write the Modelfile of an exported folder, which must already have its chat template."""
    tokenizer = cast(PreTrainedTokenizerFast, AutoTokenizer.from_pretrained(folder))
    parameters = {
        "temperature": sampling.temperature,
        "top_k": sampling.top_k,
        "top_p": sampling.top_p,
        "repeat_penalty": 1,
        "num_ctx": context_tokens + sampling.max_tokens,
        "stop": f'"{tokenizer.convert_ids_to_tokens(stop_token)}"',
    }
    lines = [f"FROM ./{GGUF_FILE}", *(f"PARAMETER {name} {value}" for name, value in parameters.items())]
    template = go_template(tokenizer)
    if template is None:
        log.warning("The chat template is too irregular to be rewritten for Ollama. Add a TEMPLATE to the Modelfile.")
    else:
        lines.append(f'TEMPLATE """{template}"""')
    (folder / MODELFILE).write_bytes("\n".join([*lines, ""]).encode())


def go_template(tokenizer: PreTrainedTokenizerFast) -> str | None:
    """Return a Go template that lays out chats of text as the tokenizer's does, or None if none of this form can."""
    by_default = _gaps(tokenizer, has_system=False)
    with_system = _gaps(tokenizer, has_system=True)
    if by_default is None or with_system is None:
        return None
    gaps = _Gaps._make(
        _choice("$.System", _text(given), _text(default))
        for given, default in zip(with_system, by_default, strict=True)
    )
    before_user = _choice(
        "$first",
        _choice("$last", gaps.only_user, gaps.first_user),
        _choice("$last", gaps.last_user, gaps.middle_user),
    )
    before_assistant = _choice("$first", gaps.first_assistant, gaps.later_assistant)
    lines = [
        "{{- $first := true }}",
        "{{- range $index, $message := .Messages }}",
        "{{- $last := eq (len (slice $.Messages $index)) 1 }}",
        '{{- if eq $message.Role "user" }}',
        before_user,
        "{{- $message.Content }}",
        _choice("$last", gaps.end, ""),
        "{{- $first = false }}",
        '{{- else if eq $message.Role "assistant" }}',
        before_assistant,
        "{{- $message.Content }}",
        "{{- $first = false }}",
        "{{- end }}",
        "{{- end }}",
    ]
    return "\n".join(lines)


def _gaps(tokenizer: PreTrainedTokenizerFast, has_system: bool) -> _Gaps | None:
    """Learn the gaps from three chats. Return None unless they also give back those, and a longer one."""
    exchange = ["user", "assistant"]
    chats = [["user"], [*exchange * 2, "user"], ["assistant", "user"], [*exchange * 4, "user"]]
    rendered = [_rendered_gaps(tokenizer, roles, has_system) for roles in chats]
    if any(len(texts) != len(roles) + 1 for roles, texts in zip(chats, rendered, strict=True)):
        return None
    single, several, greeted, _ = rendered
    gaps = _Gaps(
        only_user=single[0],
        first_user=several[0],
        middle_user=several[2],
        last_user=several[4],
        first_assistant=greeted[0],
        later_assistant=several[1],
        end=single[1],
    )
    return gaps if [gaps.around(roles) for roles in chats] == rendered else None


def _rendered_gaps(tokenizer: PreTrainedTokenizerFast, roles: Sequence[str], has_system: bool) -> list[str]:
    chat = [{"role": "system", "content": _SYSTEM}] if has_system else []
    chat += [{"role": role, "content": _SAID} for role in roles]
    text = str(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))
    if tokenizer.bos_token and tokenizer.encode("")[:1] == [tokenizer.bos_token_id]:
        text = text.removeprefix(tokenizer.bos_token)  # Ollama adds it, as the tokenizer does.
    return text.split(_SAID)


def _choice(condition: str, if_true: str, if_false: str) -> str:
    if if_true == if_false:
        return if_true
    otherwise = ["{{- else }}", if_false] if if_false else []
    return "\n".join([f"{{{{- if {condition} }}}}", if_true, *otherwise, "{{- end }}"])


def _text(gap: str) -> str:
    """Write the actions that print a gap. Its text goes in string literals, where nothing is taken for an action."""
    pieces = filter(None, re.split(f"({_SYSTEM})", gap))
    return "".join("{{- $.System }}" if piece == _SYSTEM else f"{{{{- {_literal(piece)} }}}}" for piece in pieces)


def _literal(text: str) -> str:
    """Write a Go string. The Modelfile's parser would drop any character that is not printable."""
    escaped = (_ESCAPES.get(c) or (c if c.isprintable() else f"\\U{ord(c):08x}") for c in text)
    return f'"{"".join(escaped)}"'
