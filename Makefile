PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# `make test MARKS=` runs the slow tests too.
MARKS ?= not slow
# For a machine with PyTorch but no network: the folder that brings the other packages, and its Python.
GPU_PACKAGES := .gpu-packages
GPU_PYTHON_VERSION ?= 3.12

.PHONY: compare run test lint benchmark gpu-check gpu-packages install develop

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

# It installs nothing. Where there is no environment, it takes the machine's own Python.
gpu-check:
ifneq ($(wildcard $(BIN)/python),)
	$(BIN)/python -m scripts.gpu_check $(ARGS)
else
	PYTHONPATH="$(CURDIR)/src:$(CURDIR)/$(GPU_PACKAGES)" $(PYTHON) -m scripts.gpu_check $(ARGS)
endif

gpu-packages:
	$(PYTHON) -m pip install --upgrade --no-deps --no-compile --target $(GPU_PACKAGES) \
		"hydra-core>=1.3.2,<1.4" "omegaconf>=2.3,<2.4" "antlr4-python3-runtime==4.9.*" \
		"torchattacks>=3.5.1,<3.6" hypll==0.1.1 platformdirs "hydra-joblib-launcher>=1.2,<1.3"
	$(PYTHON) -m pip install --upgrade --no-deps --no-compile --target $(GPU_PACKAGES) \
		--python-version $(GPU_PYTHON_VERSION) --platform manylinux2014_x86_64 --only-binary :all: python-calamine

install: $(VENV)/.installed

develop: $(VENV)/.dev

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@ $(VENV)/.installed
