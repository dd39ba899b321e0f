PYTHON ?= python3
BIN := .venv/bin

.PHONY: test test-browser test-postgres test-hosts lint demo

test: lint
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4

test-browser: .venv/installed
	$(BIN)/pytest -m browser tests/ui

test-postgres: .venv/installed
	$(BIN)/python scripts/postgres.py $(BIN)/pytest --numprocesses=auto --maxprocesses=4

test-hosts: .venv/installed
	$(BIN)/python scripts/test_hosts.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports --no-logo

demo: .venv-demo/installed
	@.venv-demo/bin/python examples/demo.py $(if $(RUN),"$(RUN)")

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable .
	@touch $@

.venv-demo/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --constraint requirements-dev.txt --editable .
	@touch $@
