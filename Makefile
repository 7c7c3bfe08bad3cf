PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# `make test MARKS=` runs the slow tests too.
MARKS ?= not slow

.PHONY: compare run test lint benchmark install

run: install
	$(BIN)/hypexp train attack=pgd ood=default $(ARGS)

compare: install
	$(BIN)/hypexp compare $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal -m "$(MARKS)"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.dev
	$(BIN)/python -m scripts.benchmark $(ARGS)

install: $(VENV)/.installed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@ $(VENV)/.installed
