PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# Two workers, each with a Label Studio of its own and one thread for arithmetic.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: install demo test test-fast test-full lint format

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

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
