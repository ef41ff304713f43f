# Needs Python 3.11+ and make. Everything else goes into $(VENV) and the user's cache.
PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 4
BIN := $(VENV)/bin

.PHONY: demo test test-fast lint bench image-test

demo: $(VENV)/.sandbox
	$(BIN)/reconciler demo $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

test-fast: $(VENV)/.dev
	$(BIN)/pytest -n auto --maxprocesses $(WORKERS) --dist worksteal -m "not external and not slow" --few-seeds $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check reconciler tests
	$(BIN)/ruff format --check reconciler tests
	$(BIN)/mypy
	$(BIN)/lint-imports

image-test: $(VENV)/.dev
	$(BIN)/python -m tests.deploy.image

bench: $(VENV)/.bench
	$(BIN)/python -m tests.benchmarks $(ARGS)

$(VENV)/.sandbox: pyproject.toml deploy/requirements.txt deploy/requirements-sandbox.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -r deploy/requirements-sandbox.txt -e .
	@touch $@

$(VENV)/.dev: $(VENV)/.sandbox deploy/requirements-dev.txt
	$(BIN)/pip install --quiet --disable-pip-version-check -r deploy/requirements-dev.txt
	@touch $@

$(VENV)/.bench: $(VENV)/.sandbox deploy/requirements-bench.txt
	$(BIN)/pip install --quiet --disable-pip-version-check -r deploy/requirements-bench.txt
	@touch $@
