"""The source's shape: imports run one way, no module reaches itself, and each folder can be read at a glance."""

import ast
import graphlib
import tomllib
from collections import Counter

import pytest

from support.commands import ROOT

# Each may import those before it.
LAYERS = ["core", "datamodules", "models", "agents", "train", "evaluation", "apps", "cli"]
MOST_FILES = 13


def module_name(path):
    return ".".join(("headway", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__")


MODULES = {module_name(path): path for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}


def imported_by(source):
    """The modules of Headway's that a source imports anywhere, even inside a function or only for its types."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would hide from this test"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in names}
    return found & MODULES.keys()


IMPORTS = {name: imported_by(path.read_text()) for name, path in MODULES.items()}


def test_an_import_is_found_wherever_it_hides():
    source = "def f():\n    from headway.core import files\nif TYPE_CHECKING:\n    from headway.cli.main import main"
    assert imported_by(source) == {"headway.core.files", "headway.cli.main"}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    own = {name: imports for name, imports in IMPORTS.items() if name.split(".")[1] == layer}
    assert any(own.values())
    assert not [
        (name, other) for name, imports in own.items() for other in imports if other.split(".")[1] not in allowed
    ]


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_no_folder_but_the_commands_has_more_than_about_a_dozen_files():
    files = Counter(path.parent for path in MODULES.values() if not path.name.startswith("__"))
    assert [folder for folder, count in files.items() if count > MOST_FILES] == [ROOT / "cli/commands"]


def test_every_package_is_installed_and_says_what_it_may_import():
    packages = {name: path for name, path in MODULES.items() if path.name == "__init__.py"}
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {*packages, "headway.recipes"} == set(listed)
    docstrings = {name: ast.get_docstring(ast.parse(path.read_text())) for name, path in packages.items()}
    assert not [name for name, docstring in docstrings.items() if "import" not in docstring]


def test_every_public_class_and_function_has_a_docstring():
    def public(body):
        for node in body:
            if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) and node.name[0] != "_":
                yield node
                if isinstance(node, ast.ClassDef):
                    yield from public(node.body)

    definitions = [(name, node) for name, path in MODULES.items() for node in public(ast.parse(path.read_text()).body)]
    assert len(definitions) > 500
    assert not [f"{name}.{node.name}" for name, node in definitions if not ast.get_docstring(node)]
