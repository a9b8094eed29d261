PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, each of the many processes that the tests start takes seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo ui test test-slow test-all lint docs bench

install: .venv/installed

.venv/installed: pyproject.toml overrides.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --override overrides.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/airflow-dex demo

ui: install
	$(BIN)/airflow-dex ui $(if $(DATA),--data "$(DATA)")

# The tests spend a third of their time waiting, so three of them fit on two cores.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist worksteal
QUICK := $(addprefix tests/,billing gate guard insight ledger policy simulation warehouse)

test: install
	$(PYTEST) $(QUICK)

test-slow: install
	$(PYTEST) $(addprefix --ignore=,$(QUICK))

test-all: test test-slow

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
