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
    from headway.apps.api.sources import open_log
    from headway.datamodules.settings import TableLayout

    stated = {name: value for name, value in vars(options).items() if name in TableLayout.model_fields}
    return open_log(options.file, stated | {"outcome": outcome}, model)
