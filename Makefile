PYTHON ?= python3
# The release that the recorded runs were last replayed with. `make TORCH=torch ...` takes the newest.
TORCH ?= torch==2.13.0
BIN = .venv/bin

.PHONY: install demo test lint replay bench

install: .venv/installed

.venv/installed: setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)" -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@

demo: .venv/installed
	$(BIN)/t7port demo

test: .venv/installed-dev
	$(BIN)/pytest -q --numprocesses logical

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

replay: .venv/installed
	$(BIN)/python tests/replay.py $(REFERENCE)

bench: .venv/installed-dev
	$(BIN)/python benchmarks/run.py $(if $(VIDEOS),--videos "$(VIDEOS)") $(if $(LARGE),--large "$(LARGE)") $(ARGS)
