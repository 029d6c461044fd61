"""Reading settings from YAML, so that every mistake can be traced to its file and line.

A file becomes a flat list of entries, each of which remembers where it was set. Merging files and overrides is then
joining their lists, and the last entry for a key wins. A config library would merge them too, but forget the lines.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from headway.core.errors import HeadwayError
from headway.core.files import read_text

MAX_YAML_BYTES = 2**18
MAX_EXTENDS = 10
MAX_NESTING = 4

# Turns the name after `extends`, and the folder of the file that names it, into a file.
FindFile = Callable[[str, Path], Path]


class Entry(NamedTuple):
    """One setting, and where it was set.

    Attributes:
        key: The setting's dotted name, such as `model.lora.rank`.
        text: The value as it was typed, or None if it is a list or a mapping.
        value: The value as YAML reads it.
        origin: The file and line, or the command-line flag, that set it.
    """

    key: str
    text: str | None
    value: Any
    origin: str

    @property
    def as_typed(self) -> Any:
        """The text of a scalar, so that a name such as 007 or 1e3 is not read as a number. Null stays None."""
        if self.text and self.value is not None:
            return self.text
        return self.value

    def error(self, problem: str) -> HeadwayError:
        """Return an error that says where this setting was set, and then what is wrong with it."""
        return HeadwayError(f"{self.origin}: {problem}")


def entry_at_fault(error: ValidationError, entries: Sequence[Entry]) -> Entry | None:
    """Return the entry that gave the value which pydantic refused first.

    That is the last entry to set the value, or a list or section that holds it. None means that no entry did, as when
    a required setting is missing.
    """
    place = ".".join(str(part) for part in error.errors()[0]["loc"])
    for entry in reversed(entries):
        if place == entry.key or place.startswith(f"{entry.key}."):
            return entry
    return None


def read_yaml(file: Path) -> Any:
    """Return the content of a file in another tool's format, whose keys Headway does not check."""
    with _yaml_errors(file, in_full=True):
        return yaml.safe_load(read_text(file))


def read_entries(file: Path, sections: bool = True) -> list[Entry]:
    """Return the settings of one file, in the order of its lines. `entries_of` explains `sections`."""
    if file.stat().st_size > MAX_YAML_BYTES:
        raise HeadwayError(f"{file}: larger than the limit of {MAX_YAML_BYTES // 1024} KiB for a recipe or a task.")
    with _yaml_errors(file):
        root = yaml.compose(read_text(file), yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise HeadwayError(f"{file}: it must be a YAML mapping, with lines such as `extends: NAME`.")
        return list(entries_of(root, "", str(file), file, sections))


def read_extended_entries(file: Path, find: FindFile, sections: bool = True, depth: int = 0) -> list[Entry]:
    """Return the settings that a file inherits through `extends`, followed by its own.

    Args:
        file: The YAML file.
        find: Finds the file that an `extends` line names.
        sections: As in `entries_of`.
        depth: How many files lie between this one and the one that the user named.
    """
    if depth > MAX_EXTENDS:
        raise HeadwayError(f"{file}: files extend each other in a circle, or more than {MAX_EXTENDS} deep.")
    inherited = []
    own = []
    for entry in read_entries(file, sections):
        if entry.key == "extends":
            base = find(str(entry.value), file.parent)
            inherited += read_extended_entries(base, find, sections, depth + 1)
        else:
            own.append(entry)
    return inherited + own


def entries_of_mapping(settings: Mapping[str, Any], origin: str) -> list[Entry]:
    """Return the settings in a dictionary of JSON values, just as a file that held it would give them."""
    node = yaml.representer.SafeRepresenter(sort_keys=False).represent_data(dict(settings))
    return list(entries_of(node, "", origin))


def entries_of(
    node: yaml.Node, key: str, origin: str, file: Path | None = None, sections: bool = True
) -> Iterator[Entry]:
    """Yield the settings under a YAML node. Keys are put in lower case, and their hyphens become underscores.

    Args:
        node: The parsed YAML.
        key: The node's dotted key, which is empty for a whole file.
        origin: Where the node was set.
        file: The file that holds the node, if any. Each setting's origin is then its own line.
        sections: Whether a mapping under a key is a section of further settings. If not, it is that key's value.
    """
    is_whole_file = not key
    has_settings = isinstance(node, yaml.MappingNode) and (is_whole_file or (sections and node.value))
    if not has_settings:
        text = node.value if isinstance(node, yaml.ScalarNode) else None
        yield Entry(key, text, _value_of(node, origin), origin)
        return
    if key.count(".") >= MAX_NESTING:
        raise HeadwayError(f"{origin}: '{key}' is nested more deeply than any setting.")
    seen = set()
    for name, child in node.value:
        child_key = f"{key}.{name.value}".lstrip(".").lower().replace("-", "_")
        child_origin = _at_line(file, name.start_mark) if file else origin
        if child_key in seen:
            raise HeadwayError(f"{child_origin}: '{child_key}' is set twice.")
        seen.add(child_key)
        yield from entries_of(child, child_key, child_origin, file, sections)


def _value_of(node: yaml.Node, origin: str) -> Any:
    """Convert a parsed node to a Python value."""
    try:
        return yaml.SafeLoader("").construct_document(node)
    except yaml.MarkedYAMLError as error:
        raise HeadwayError(f"{origin}: invalid YAML: {error.problem}.") from None
    except (ValueError, LookupError, AttributeError):  # PyYAML lets these out for values such as 2024-13-01.
        raise HeadwayError(f"{origin}: invalid YAML: no valid number, date or boolean. Put text in quotes.") from None


def _at_line(file: Path, mark: yaml.Mark | None) -> str:
    line = mark.line + 1 if mark else 1
    return f"{file}, line {line}"


@contextmanager
def _yaml_errors(file: Path, in_full: bool = False) -> Iterator[None]:
    """Word PyYAML's errors for the user: in one line or, with `in_full`, with PyYAML's own excerpt of the file."""
    try:
        yield
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        if in_full:
            message = f"{file}: invalid YAML: {error}"
        elif isinstance(error, yaml.MarkedYAMLError):
            message = f"{_at_line(file, error.problem_mark)}: invalid YAML: {error.problem}."
        else:
            message = f"{file}: invalid YAML: {str(error).splitlines()[0]}."
        raise HeadwayError(message) from None
