PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/.runnable
READY := .venv/.installed
INSTALL := install --quiet --no-compile -c constraints.txt

# With this set, each start of pip and of evals would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-real test-windows lint bench

setup: $(READY)

# Only what `evals` runs on, with nothing compiled ahead. The pip that comes with Python 3.11 is slow to choose among
# wheels, so it only fetches a newer one. ensurepip, slower still, is for a Python that has no pip.
$(RUNNABLE): pyproject.toml constraints.txt
	$(PYTHON) -m venv --without-pip .venv
	$(PYTHON) -m pip --python $(BIN)/python $(INSTALL) pip || $(BIN)/python -m ensurepip
	$(BIN)/python -m pip $(INSTALL) -e .
	touch $@

# Tests start many processes, so all is compiled. As with pip, a package's file that won't compile is passed over.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip $(INSTALL) -e '.[dev]'
	$(BIN)/python -m compileall -qq -j0 .venv/lib || true
	$(BIN)/python -m compileall -q cli orchestrator providers
	touch $(RUNNABLE) $@

demo: $(RUNNABLE)
	$(BIN)/evals demo

test: $(READY)
	$(BIN)/pytest -q -n auto --dist loadgroup

test-real: $(READY)
	$(BIN)/pytest -q -s -m real

test-windows:
	.ci/windows -q

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(READY)
	$(BIN)/python -m bench
