# Each target sets up the venv that it needs. A new machine needs Python 3.11 or later, make and a C++ compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
KERNEL := CMakeLists.txt $(wildcard tokbin/native/src/*)

.PHONY: demo test test-long lint format lock

demo: $(VENV)/installed
	@PATH="$(abspath $(BIN)):$$PATH" bash examples/demo.sh

test: $(VENV)/dev-installed $(VENV)/tokenizers-1/installed $(VENV)/readers/installed
	TOKENIZERS_1=$(abspath $(VENV)/tokenizers-1) TRAINER_READERS=$(abspath $(VENV)/readers) \
		$(BIN)/python -m pytest $(ARGS)

# Every code point under every family, and forty times the seeds.
test-long: $(VENV)/dev-installed
	TOKBIN_LONG_TESTS=1 $(BIN)/python -m pytest tests/native $(ARGS)

lint: $(VENV)/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(VENV)/dev-installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-annotate --no-header --extra build \
		--constraint <(echo 'tokenizers<0.24') pyproject.toml requirements-dev.txt --output-file constraints.txt
lock: SHELL := bash

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt $(KERNEL) | $(BIN)/python
	$(PIP) --editable '.[build]'
	@touch $@

$(VENV)/dev-installed: requirements-dev.txt constraints.txt $(VENV)/installed
	$(PIP) --requirement requirements-dev.txt
	@touch $@

# The venv has tokenizers 0.23, the oracle. Some tests put this folder before it on the path.
$(VENV)/tokenizers-1/installed: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --target $(@D) 'tokenizers==1.0.0'
	@touch $@

# Other trainers' own readers, which the export tests use.
$(VENV)/readers/installed: requirements-readers.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --upgrade --target $(@D) --requirement $<
	@touch $@
