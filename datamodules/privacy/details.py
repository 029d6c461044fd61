"""The kinds of personal detail, and the placeholders that stand for them."""

import re
from typing import Literal, NamedTuple, get_args

Kind = Literal["email", "phone", "card", "account", "secret", "name"]
KINDS: tuple[Kind, ...] = get_args(Kind)
PLACEHOLDERS = {kind: f"[{kind.upper()}]" for kind in KINDS}
ANY_PLACEHOLDER = re.compile("|".join(map(re.escape, PLACEHOLDERS.values())))


class Detail(NamedTuple):
    """A personal detail that was found at `text[start:end]`."""

    start: int
    end: int
    kind: Kind
