PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, each of the many processes that the tests start takes seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install virtualenvs demo ui test test-slow test-all lint docs bench

install: .venv/installed

.venv/installed: pyproject.toml overrides.txt tests/support/fewer_collections.pth
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --override overrides.txt --editable '.[dev]'
	cp tests/support/fewer_collections.pth .venv/lib/*/site-packages
	touch $@

virtualenvs: install
	$(BIN)/python -m tests.support.virtualenvs

demo: install
	$(BIN)/airflow-dex demo

ui: install
	$(BIN)/airflow-dex ui $(if $(DATA),--data "$(DATA)")

# The tests spend half of their time waiting, so four of them fit on two cores.
WORKERS ?= 4
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal
QUICK := $(addprefix tests/,billing gate guard insight ledger policy simulation warehouse)
TESTS := $(QUICK)

test: install
	$(PYTEST) $(TESTS)

test-slow: install
	$(PYTEST) $(addprefix --ignore=,$(QUICK))

test-all: install
	$(PYTEST) tests

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m docgen --check
	$(BIN)/mkdocs build --strict

bench: install
	$(BIN)/python -m benchmarks
