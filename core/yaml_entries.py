"""The settings in a YAML file and in those that it extends, each with the place where it was set."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from headway.core.errors import HeadwayError
from headway.core.files import read_text

MAX_YAML_BYTES = 2**18

MAX_EXTENDS = 10
MAX_NESTING = 4


class Entry(NamedTuple):
    key: str  # dotted
    text: str | None  # the value as typed, for settings that are text
    value: Any
    origin: str


def entries_of(
    node: yaml.Node, key: str, origin: str, file: Path | None = None, sections: bool = True
) -> Iterator[Entry]:
    """Without `sections`, a mapping under a key is that key's value."""
    if not isinstance(node, yaml.MappingNode) or (key and not (node.value and sections)):
        value = yaml.SafeLoader("").construct_document(node)
        yield Entry(key, node.value if isinstance(node, yaml.ScalarNode) else None, value, origin)
        return
    if key.count(".") >= MAX_NESTING:
        raise HeadwayError(f"{origin}: '{key}' is nested more deeply than any setting.")
    seen = set()
    for name, child in node.value:
        origin = f"{file}, line {name.start_mark.line + 1}" if file else origin
        child_key = f"{key}.{name.value}".lstrip(".").lower().replace("-", "_")
        if child_key in seen:
            raise HeadwayError(f"{origin}: '{child_key}' is set twice.")
        seen.add(child_key)
        yield from entries_of(child, child_key, origin, file, sections)


def file_entries(file: Path, find: Callable[[str, Path], Path], sections: bool = True, depth: int = 0) -> list[Entry]:
    """The inherited ones first. `find` turns a name, and the folder in which it was named, into a file."""
    if depth > MAX_EXTENDS:
        raise HeadwayError(f"{file}: files extend each other in a circle, or more than {MAX_EXTENDS} deep.")
    with yaml_source(file) as root:
        entries = list(entries_of(root, "", str(file), file, sections))
    bases = [find(str(entry.value), file.parent) for entry in entries if entry.key == "extends"]
    inherited = [entry for base in bases for entry in file_entries(base, find, sections, depth + 1)]
    return inherited + [entry for entry in entries if entry.key != "extends"]


@contextmanager
def yaml_source(path: Path) -> Iterator[yaml.MappingNode]:
    """Yield a YAML file's mapping, with each node's line. A fault in the block is worded for the user too."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise HeadwayError(f"{path}: larger than the limit of {MAX_YAML_BYTES // 1024} KiB for a recipe or a task.")
    try:
        root = yaml.compose(read_text(path), yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise HeadwayError(f"{path}: it must be a YAML mapping, with lines such as `extends: NAME`.")
        yield root
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise HeadwayError(f"{path}, line {line}: invalid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise HeadwayError(f"{path}: invalid YAML: {str(error).splitlines()[0]}.") from None
