PYTHON ?= python3
BIN := .venv/bin

# Modules are compiled when first imported, and kept for the hundreds of processes that the tests start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs bench

demo: .venv/has-daskem
	$(BIN)/daskem demo

# The idle BLAS threads of one test would otherwise spin on the cores of the others.
test: .venv/has-test
	OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/pytest -n auto --dist loadfile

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
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/has-test: .venv/has-daskem
	$(BIN)/pip install --quiet --no-compile --editable ".[test]"
	touch $@
