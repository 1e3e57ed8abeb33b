PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench

demo: .venv/has-daskem
	$(BIN)/daskem demo

test: .venv/has-test
	$(BIN)/pytest -n auto --dist loadfile

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-test
	$(BIN)/mkdocs build --strict

bench: .venv/has-test
	$(BIN)/python -m benchmarks

.venv/has-daskem: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-test: .venv/has-daskem
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@
