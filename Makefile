PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: setup demo test test-real lint bench

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q cli orchestrator providers
	touch $@

demo: $(READY)
	$(BIN)/evals demo

test: $(READY)
	$(BIN)/pytest -q -n auto --dist loadgroup

test-real: $(READY)
	$(BIN)/pytest -q -s -m real

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(READY)
	$(BIN)/python -m bench
