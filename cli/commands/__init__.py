"""One file for each command, named as the command is typed.

A command's file defines:

- `HELP`, its line in `headway --help`;
- `add_arguments(parser)`, which declares its flags;
- `run(options)`, which calls the library and prints the result;
- optionally `parse(parser, words)`, if argparse alone cannot read its words. It returns the options.

`headway --help` imports every file here. So a file imports only `headway.cli` and light standard modules at its top,
and the rest of Headway inside `run`. Where `run` checks its inputs between two imports, that is so that a wrong one
fails before the slow import.
"""

# `headway --help` lists the commands in this order.
COMMANDS = (
    "demo",
    "prepare",
    "preview",
    "pipeline",
    "train",
    "export",
    "score",
    "evaluate",
    "trial",
    "compare",
    "ratings",
    "reply",
    "selfplay",
    "simulate",
    "annotate",
    "clean",
    "judge",
    "review",
    "stats",
    "memory",
    "chat",
    "serve",
)
