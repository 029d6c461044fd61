"""The generated references are current and complete, and the manual builds as a site."""

import ast
import re
import shutil
import sys
from importlib import import_module

import pytest
from pydantic import BaseModel

from headway.cli.commands import stats
from support.commands import ROOT, spawn


@pytest.fixture
def generate(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return import_module("docs.generate")


def test_the_references_are_current_in_a_terminal_of_any_width(generate, monkeypatch):
    monkeypatch.setenv("COLUMNS", "23")
    stale = [file.name for file, text in generate.pages().items() if file.read_text(encoding="utf-8") != text]
    assert not stale, "Run `make docs`, or `python -m docs.generate`."


def test_a_flag_a_setting_or_a_function_without_a_description_is_refused(generate, monkeypatch):
    class Bare(BaseModel):
        depth: int = 1

    monkeypatch.setattr(stats, "add_arguments", lambda parser: parser.add_argument("--bare"))
    with pytest.raises(generate.markup.Undescribed, match="headway stats --bare"):
        list(generate.commands.page())
    monkeypatch.undo()
    monkeypatch.setattr(generate.settings, "PipelineSettings", Bare)
    with pytest.raises(generate.markup.Undescribed, match="`depth`"):
        list(generate.settings.page())
    with pytest.raises(generate.markup.Undescribed, match="`bare`"):
        list(generate.docstrings.docstring(ast.parse("def bare(): pass").body[0], "bare"))


def test_the_api_reference_has_all_that_the_manual_imports(generate):
    public = {entry.split()[0] for entries in generate.api.PUBLIC.values() for entry in entries}
    pages = [ROOT / "README.md", *(page for page in ROOT.glob("docs/**/*.md") if page.stem != "contributing")]
    imports = re.findall(r"^from headway\S* import ([\w, ]+\w)", "\n".join(map(read, pages)), re.MULTILINE)
    imported = {name for names in imports for name in names.split(", ")}
    assert len(imported) > 5
    assert imported - public == {"api"}, "Add them to PUBLIC in docs/generate/api.py."


def test_the_command_reference_has_every_environment_variable(generate):
    sources = [file for folder in ROOT.glob("*/__init__.py") for file in folder.parent.rglob("*.py")]
    assert set(re.findall(r'"(HEADWAY_[A-Z_]+)"', "".join(map(read, sources)))) == set(generate.commands.VARIABLES)


def read(file):
    return file.read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_site_builds_needs_no_other_host_and_refuses_a_broken_link(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=lambda folder, names: [name for name in names if is_local(folder, name)])
    command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "--conf-dir", source / "docs/site"]

    spawn(*command, source, site)
    assert (site / "README.html").exists() and (site / "CHANGELOG.html").exists()
    assert "acceptability" in read(site / "searchindex.js").lower()
    from_elsewhere = re.compile(r"""(?:\bsrc=|<link[^>]*href=|url\(|@import )["']?(?:https?:)?//""")
    assert not [file for file in [*site.rglob("*.html"), *site.rglob("*.css")] if from_elsewhere.search(read(file))]

    with (source / "docs/architecture.md").open("a") as page:
        page.write("\n[A page](no-such-page.md) and [a heading](contributing.md#no-such-heading).\n")
    failed = spawn(*command, source, site, check=False)
    assert failed.returncode and "no-such-page" in failed.stderr and "no-such-heading" in failed.stderr


def is_local(folder, name):
    """Whether a file belongs to this checkout alone, as a run or a virtual environment does."""
    if folder == str(ROOT / "checkpoints"):
        return name != "README.md"
    return folder == str(ROOT) and (name.startswith(".") or name in ("build", "data"))
