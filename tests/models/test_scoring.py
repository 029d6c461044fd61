"""Finding the code for a progression model."""

import sys

from support.commands import spawn


def test_no_family_is_imported_until_a_model_is_loaded():
    code = "import sys, headway.models.scoring; print(*sys.modules)"
    imported = set(spawn(sys.executable, "-c", code).stdout.split())
    assert {name for name in imported if name.startswith("headway.models.scorers.")} == {"headway.models.scorers.base"}
    assert not imported & {"torch", "sklearn"}
