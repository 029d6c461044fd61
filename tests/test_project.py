"""The project as a whole: its versions and its packaging."""

import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from support.commands import ROOT, spawn, summary


def test_the_ranges_admit_the_tested_versions_and_those_of_gpu_images():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ranges = {r.name: r.specifier for r in map(Requirement, project["dependencies"])}
    tested = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "constraints.txt").read_text().lower(), re.MULTILINE))
    assert all(tested[name] in specifier for name, specifier in ranges.items())
    assert "2.11.0" in ranges["torch"] and "5.17.0" in ranges["transformers"]


@pytest.mark.parametrize(
    "source", ["wheel", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("sdist", "git"))]
)
def test_an_installed_copy_trains_beside_a_users_own_train_py_and_models(source, arguments, tmp_path):
    copy, site, home = tmp_path / "copy", tmp_path / "site", tmp_path / "home"
    shutil.copytree(
        ROOT, copy, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "data", "checkpoints", "__pycache__")
    )
    if source != "git":
        spawn(sys.executable, "-m", "build", f"--{source}", "--no-isolation", copy)
        (target,) = (copy / "dist").iterdir()
    else:
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "All"],
        ):
            subprocess.run(["git", *words], cwd=copy, check=True, capture_output=True)
        target = f"git+file://{copy}"
    spawn(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
        target,
    )
    installed = site / "headway"
    sources = [file for folder in installed.iterdir() for file in (copy / folder.name).rglob("*") if file.is_file()]
    assert len([file for file in sources if file.suffix != ".py"]) > 50
    assert not [file for file in sources if not (installed / file.relative_to(copy)).exists()]
    (home / "models").mkdir(parents=True)
    for own in ("train.py", "models/__init__.py"):
        (home / own).write_text("raise SystemExit('the wrong module was imported')")
    options = {"cwd": home, "env": {"PYTHONPATH": site}}
    assert (
        spawn(sys.executable, "-c", "import headway.train.config.recipe as r; print(r.SHIPPED)", **options).stdout
        == f"{site}/headway/recipes\n"
    )
    spawn(site / "bin/headway", "prepare", "sample", "--out", "data", **options)
    spawn(
        sys.executable,
        "-m",
        "headway.train",
        *arguments("generator", "run", "--data.path=data", "--trainer.max_steps=2"),
        **options,
    )
    assert summary(home / "run")["steps"] == 2
