"""Shortening the start and the end of a command.

Most of a short command's time goes into importing torch and transformers. What is done here affects the whole
process, so it is only for a process that is Headway's own, and never for a program that imports Headway.
"""

import atexit
import gc
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

from filelock import FileLock

from headway.core.errors import HeadwayError
from headway.core.files import cache_folder, read_json, sha256, short_hash, write_json

# A full collection may run after this many of the middle generation. Python's default is 10, and the imports make 100.
_FULL_COLLECTION_THRESHOLD = 200
_IMPORT_UTILITIES = "transformers.utils.import_utils"

# For each set of libraries that they need, transformers' modules and the names that each defines.
_ModelIndex = dict[frozenset[str], dict[str, set[str]]]
_Entries = list[tuple[list[str], dict[str, list[str]]]]
# The cache may be missing, damaged or read-only, and a later transformers may index otherwise. A scan always works.
_CACHE_FAULTS = (OSError, HeadwayError, AttributeError, TypeError, ValueError)


def shorten_start_and_exit() -> None:
    """Set this process up to import its libraries and to exit quickly. Call it before they are imported."""
    # The imports make a million objects that live to the end. Each full collection would walk through them all.
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _FULL_COLLECTION_THRESHOLD)
    # So would the collections at the exit, which pass over frozen objects.
    atexit.register(gc.freeze)
    sys.meta_path.insert(0, _ImportUtilitiesFinder())


class _ImportUtilitiesFinder:
    """Steps into the import of transformers, which uses its import utilities before anyone could change them."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _IMPORT_UTILITIES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _ImportUtilitiesLoader(name, spec.loader.path)
        return spec


class _ImportUtilitiesLoader(SourceFileLoader):
    """Runs that module and replaces two of its functions. A version that lacks them merely imports more slowly."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        names = vars(module)
        # transformers would import SciPy's optimisers, which only its models for images and sound use.
        names["is_scipy_available"] = lambda: False
        if "define_import_structure" in names:
            names["define_import_structure"] = partial(_model_index, names["define_import_structure"])


def _model_index(scan: Callable[..., _ModelIndex], path: str | Path, *more: object, **options: object) -> _ModelIndex:
    """Return what `scan` gives, from the cache if the path stands for all of transformers' models.

    transformers reads the source of every one of its models twice on each import, to learn which names they define.
    """
    folder = Path(path).parent if Path(path).is_file() else Path(path)
    # Only an installer changes site-packages, and it writes every file anew. A checkout may be edited at any time.
    if folder.parts[-3:] != ("site-packages", "transformers", "models"):
        return scan(path, *more, **options)
    installation = [str(folder), sha256(folder.parent / "__init__.py"), (folder / "__init__.py").stat().st_mtime_ns]
    name = f"{short_hash([installation, repr(more), repr(options)])}.json"
    with suppress(*_CACHE_FAULTS):
        return _from_json(read_json(cache_folder("imports") / name))
    index = scan(path, *more, **options)
    with suppress(*_CACHE_FAULTS):
        entries = _to_json(index)
        file = cache_folder("imports") / name
        if _from_json(entries) == index:
            with FileLock(file.with_suffix(".lock"), blocking=False):
                write_json(file, entries)
    return index


def _to_json(index: _ModelIndex) -> _Entries:
    return [
        (sorted(libraries), {module: sorted(names) for module, names in modules.items()})
        for libraries, modules in index.items()
    ]


def _from_json(entries: _Entries) -> _ModelIndex:
    return {
        frozenset(libraries): {module: set(names) for module, names in modules.items()}
        for libraries, modules in entries
    }
