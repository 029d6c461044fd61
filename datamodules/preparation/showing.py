"""Wording what `prepare` understood, so that a person can check it before anything is trained."""

from collections.abc import Sequence

from headway.core.console import printable
from headway.core.wording import counted, shortened
from headway.datamodules.preparation.packed import PackedDialogue
from headway.datamodules.privacy.masker import Masker
from headway.datamodules.reading.account import Account
from headway.datamodules.schema import Dialogue, Message

_SHOWN_MESSAGES = 12
_SHOWN_CHARACTERS = 200


def describe(account: Account, dialogues: Sequence[PackedDialogue], masker: Masker | None) -> str:
    """Return the account and one of the dialogues, in a form that is safe to print."""
    # A speaker may go by an e-mail address. These are not details of the dialogues, so they are not counted.
    in_names = Masker()
    lines = account.lines(in_names.text) if masker else account.lines()
    if masker:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in masker.counts.most_common()) or "nothing was found"
        if in_names.counts:
            counts += " in the dialogues. The column of speakers has personal details, and is not stored"
        lines.append(f"{'Masked:':<11} {counts}.")
    if dialogues:
        example = next((dialogue for dialogue in dialogues if dialogue.attributes), dialogues[0])
        lines += ["", *_dialogue_lines(example.unpack())]
    return printable("\n".join(lines))


def _dialogue_lines(dialogue: Dialogue) -> list[str]:
    attributes = ", ".join(f"{name} = {value}" for name, value in dialogue.attributes.items())
    in_brackets = f" ({_short(attributes)})" if attributes else ""
    lines = [f"Dialogue {_short(dialogue.id)!r}, as it will be trained{in_brackets}:"]
    for message in dialogue.messages[:_SHOWN_MESSAGES]:
        lines.append(f"  {message.role + ':':<10} {_short(message.content)}".rstrip())
        lines += [f"  {'':<10} [{_short(remark)}]" for remark in _remarks(message)]
    if len(dialogue.messages) > _SHOWN_MESSAGES:
        lines.append(f"  … and {counted(len(dialogue.messages) - _SHOWN_MESSAGES, 'more message')}")
    return lines


def _remarks(message: Message) -> list[str]:
    """Say what else a message holds that changes how it is trained."""
    remarks = [f"calls {call.function.name} with {call.function.arguments}" for call in message.tool_calls or ()]
    if message.weight == 0:
        remarks.append("history only, never a target")
    if message.reasoning:
        remarks.append("has reasoning, which is no part of the reply")
    if message.plan:
        remarks.append(f"plan: {', '.join(act.act for act in message.plan.acts)}")
    if message.rejected is not None:
        remarks.append(f"preferred to: {message.rejected}")
    return remarks


def _short(text: str) -> str:
    """Fit a text on one line, so that none of it can pass for another message."""
    return shortened(text, _SHOWN_CHARACTERS).replace("\n", "\\n")
