PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# Two workers, each with one thread for arithmetic. Bytecode is kept, since the tests start many Python processes.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: install demo test test-fast test-full lint format docs

install: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python scripts/install_torch.py
	$(BIN)/python -m pip install --editable ".[studio,dev]"
	touch $@

demo: $(READY)
	$(BIN)/rsel up

test: $(READY)
	$(PYTEST) -m "not slow"

# Leaves out the tests that start Label Studio.
test-fast: $(READY)
	$(PYTEST) -m "not slow and not studio"

test-full: $(READY)
	$(BIN)/python -m pip install --quiet --editable ".[full]"
	$(PYTEST)

lint: $(READY) docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A broken link, or a page that is missing from the navigation, fails the build.
docs: $(READY)
	$(BIN)/mkdocs build --strict

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
