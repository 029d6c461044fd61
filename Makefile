# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
PACKAGES := agents apps cli core datamodules evaluation models train

.PHONY: install demo test test-slow gpu lint docs

install: .venv/.user

# torch goes first, so that a build made for this machine is not replaced by another package's choice.
.venv/.user: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.developer: .venv/.user
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.writer

# The `dev` extra includes this one, which is all that the manual's site needs.
.venv/.writer: .venv/.user
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[docs]'
	touch $@

demo: .venv/.user
	$(BIN)/headway demo

test: .venv/.developer
	$(BIN)/pytest -n 2 --dist worksteal

test-slow: .venv/.developer
	$(BIN)/pytest -n 2 -m slow

gpu: .venv/.developer
	$(BIN)/python benchmarks/gpu.py
	$(BIN)/pytest -m gpu -rs

# Sphinx reads every page afresh, because it checks the links of only those pages that it reads.
docs: .venv/.writer
	$(BIN)/python -m docs.generate
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs/site . build/site
	@echo "Open build/site/index.html"

# mypy finds the packages under their namespace through a link in a scratch folder.
lint: .venv/.developer
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && ln -s "$(CURDIR)" "$$scratch/headway" && cd "$$scratch" && \
	  "$(CURDIR)/$(BIN)/mypy" --config-file "$(CURDIR)/pyproject.toml" --cache-dir "$(CURDIR)/.mypy_cache" \
	  $(PACKAGES:%=-p headway.%)
