"""The reference for the commands, from their parsers.

argparse's own formatter is not used, because its output changes with the terminal's width and Python's version.
"""

import argparse
from argparse import Action, ArgumentParser
from collections.abc import Iterator

from docs.generate.markup import block, code, sentence, table
from headway.cli.main import build_parser

_INTRODUCTION = """\
`headway COMMAND --help` prints the same descriptions, and `headway --version` prints the version. The keys of a recipe
are in [Settings](settings.md), and the [glossary](glossary.md) explains the terms."""
# A test checks that this has every variable of Headway's own that the code reads.
VARIABLES = {
    "HEADWAY_API_KEY": "The key for an [endpoint](../agents/endpoints.md), unless that is OpenAI's or Gemini's.",
    "HEADWAY_CACHE": "The folder for downloads, tokenised corpora and embeddings. The default is the system's.",
    "HEADWAY_FAST_PATHS": "With `0`, models run with stock layers and no [fast paths](../architecture.md#fast-paths).",
    "HEADWAY_LLAMA_CPP": "The source folder of llama.cpp, for `export --gguf`.",
    "HEADWAY_MIRROR": "A server to download the [published corpora](../data/corpora.md) from.",
    "HEADWAY_RUNNING_FILES": "Headway sets it for an environment file's process, so that the file cannot open itself.",
    "HEADWAY_SERVE_KEY": "The key that the clients of [`serve`](../agents/serving.md) must send.",
}


def parsers() -> dict[str, ArgumentParser]:
    """Return each command's parser, in the order of `headway --help`."""
    (subparsers,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    return subparsers.choices


def flag_meanings(parser: ArgumentParser) -> dict[str, str]:
    """Return a sentence on each of a command's arguments, by the name under which it is stored."""
    return {action.dest: _meaning(action, parser) for action in parser._actions}


def page() -> Iterator[str]:
    """Yield the blocks of the page."""
    commands = parsers()
    yield "# Commands"
    yield _INTRODUCTION
    summaries = [(f"[`{name}`](#{name})", sentence(parser.description, name)) for name, parser in commands.items()]
    yield table(["Command", "What it does"], summaries)

    first_command_with: dict[str, str] = {}  # A group of flags that several commands share is listed once.
    for name, parser in commands.items():
        yield f"## {name}"
        yield sentence(parser.description, name)
        yield block(_usage(parser), "text")
        positionals, options, *named_groups = parser._action_groups
        yield _flag_table([*positionals._group_actions, *options._group_actions], parser)
        for group in named_groups:
            flags = _flag_table(group._group_actions, parser)
            title = f"**{sentence(group.title, name)}**"
            first = first_command_with.setdefault(flags, name)
            if first == name:
                yield f"{title} {sentence(group.description, name)}" if group.description else title
                yield flags
            else:
                yield f"{title} It takes the same flags as [`{first}`](#{first})."
        if parser.epilog:
            yield sentence(parser.epilog, name)

    yield "## Environment variables"
    yield table(["Variable", "Meaning"], [(code(name), meaning) for name, meaning in VARIABLES.items()])


def _usage(parser: ArgumentParser) -> str:
    """Write the shortest form of a command: its positional arguments and the flags that it requires."""
    words = [_spelling(action) for action in parser._actions if not action.option_strings]
    words += [_spelling(action) for action in parser._actions if action.option_strings and action.required]
    for group in parser._mutually_exclusive_groups:
        if group.required:
            words.append(f"({' | '.join(map(_spelling, group._group_actions))})")
    return " ".join([parser.prog, *words, "[flags]"])


def _flag_table(actions: list[Action], parser: ArgumentParser) -> str:
    rows = [(code(_spelling(action)), _meaning(action, parser)) for action in actions if action.dest != "help"]
    return table(["Argument", "Meaning"], rows)


def _spelling(action: Action) -> str:
    """Write an argument as it is typed, such as `--ratings SHEET ...`."""
    flag = action.option_strings[:1]
    if action.nargs == 0:
        return flag[0]
    choices = "{" + ",".join(action.choices) + "}" if action.choices else None
    value = action.metavar or choices or action.dest.upper()
    forms = {None: f"{value}", "?": f"[{value}]", "+": f"{value} ..."}
    return " ".join([*flag, forms[action.nargs]])


def _meaning(action: Action, parser: ArgumentParser) -> str:
    description = action.help and action.help % {"default": action.default}
    return sentence(description, f"`{parser.prog} {_spelling(action)}`")
