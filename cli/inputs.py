"""Opening the dialogues that a command is given, in any format that `headway prepare` reads."""

from argparse import Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headway.datamodules.reading.inputs import Input


def open_dialogues(options: Namespace, model: str | None = None, outcome: str | None = None) -> "Input":
    """Open the file of `flags.add_dialogue_file`, and show on standard error what was understood of it.

    Args:
        options: The parsed flags.
        model: A model. Where the flags say nothing, the file is read as that model's corpus was.
        outcome: A column to read as an attribute.
    """
    import logging

    from headway.core.console import printable
    from headway.datamodules.reading.inputs import open_input
    from headway.datamodules.settings import Layout, TableLayout, validated_options
    from headway.models.loading.location import locate, read_info

    notes = read_info(locate(model)) if model else {}
    flags = {name: value for name, value in vars(options).items() if name in TableLayout.model_fields}
    stated = validated_options(TableLayout, flags | {"outcome": outcome})
    source = open_input(options.file, stated, Layout.model_validate(notes.get("layout") or {}))
    if source.account:
        logging.getLogger(__name__).info("%s", printable("\n".join(source.account.lines())))
    return source
