PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
GITEA := $(VENV)/gitea/bin/gitea

# Every job starts a Python process, which is slow without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-hosts check check-gitea chaos bench

demo: $(VENV)/.has-onelane
	@$(BIN)/onelane demo

# Two hosts and a guest take turns, on a PostgreSQL of its own on loopback. It needs the server's programs.
demo-hosts: $(VENV)/.has-postgres
	@$(BIN)/python -m tests.system.hosts.demo

check: $(VENV)/.has-check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 4

# The forges' contract suite and the whole scene, against a real Gitea on loopback. docs/forges.md has what it needs.
check-gitea: $(VENV)/.has-check $(GITEA)
	ONELANE_TEST_GITEA=$(abspath $(GITEA)) $(BIN)/pytest -k real_gitea

# 20,000 commands under 1,000 kills. For another size: make chaos STORM="--seed 2 --commands 500 --faults 30"
# For three hosts and two guests: make chaos STORM=--hosts
chaos: $(VENV)/.has-check
	$(BIN)/python -m tests.system.chaos $(STORM)

# For some parts only: make bench PARTS="locks jobs.burst"
bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(PARTS)

# On Linux this takes the x86-64 build, whatever the machine. The tests emulate it on Arm.
$(GITEA):
	CONDA_OVERRIDE_GLIBC=2.36 micromamba create --yes --quiet --prefix $(abspath $(VENV)/gitea) --no-deps \
	  --override-channels --channel conda-forge $(if $(filter Linux,$(shell uname)),--platform linux-64) gitea=1.25.5

$(VENV)/.has-onelane: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.has-%: $(VENV)/.has-onelane
	$(INSTALL) --editable '.[$*]'
	@touch $@
