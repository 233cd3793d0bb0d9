PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

# Every job starts a Python process, which is slow without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check chaos bench

demo: $(VENV)/.has-onelane
	@$(BIN)/onelane demo

check: $(VENV)/.has-check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 4

# `make check` has a short storm. For another size: make chaos STORM="--seed 2 --commands 500 --kills 30"
chaos: $(VENV)/.has-check
	$(BIN)/python -m tests.system.chaos $(STORM)

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.locks
	$(BIN)/python -m benchmarks.jobs
	$(BIN)/python -m benchmarks.deploys
	$(BIN)/python -m benchmarks.secrets

$(VENV)/.has-onelane: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.has-%: $(VENV)/.has-onelane
	$(INSTALL) --editable '.[$*]'
	@touch $@
