PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-slow test-browser test-postgres test-hosts lint demo bench

test: lint
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4

test-slow: .venv/installed
	$(BIN)/pytest -m slow --numprocesses=auto --maxprocesses=4

test-browser: .venv/installed
	$(BIN)/pytest -m browser tests/ui

test-postgres: .venv/installed
	$(BIN)/python scripts/postgres.py $(BIN)/pytest -m "not hosts and not browser" --numprocesses=auto --maxprocesses=4

test-hosts: .venv/installed
	$(BIN)/python scripts/test_hosts.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

demo: .venv-demo/installed
	@.venv-demo/bin/python examples/demo.py $(if $(RUN),"$(RUN)")

# DATA is a folder with the public data sets in data/ and their scorers in scoring/ (docs/benchmarks.md).
bench: .venv/installed
	$(BIN)/python -m benchmarks.core
	$(BIN)/python -m benchmarks.notes
	$(BIN)/python -m benchmarks.hooks
	$(BIN)/python -m benchmarks.ui
	$(BIN)/python -m benchmarks.sessions
	$(BIN)/python -m benchmarks.long_session
	$(BIN)/python -m benchmarks.year
	$(BIN)/python -m benchmarks.recall
	$(BIN)/python -m benchmarks.erase
	$(BIN)/python -m benchmarks.service
	$(BIN)/python -m benchmarks.proxy
	$(BIN)/python -m benchmarks.reliability
	$(BIN)/python -m benchmarks.install
	$(BIN)/python -m benchmarks.team load
	$(BIN)/python -m benchmarks.team scale
ifdef DATA
	$(BIN)/pip install --quiet lancedb --requirement $(DATA)/scoring/requirements.txt
	for window in 16000 32000; do for system in "" "--system $(DATA)/scoring/baselines.py:Mask" \
		"--system benchmarks/proxy.py:Proxied"; do \
		$(BIN)/python $(DATA)/scoring/score_replay.py $(DATA)/data/trajectories/*.json --window $$window $$system || exit; \
		done; \
		$(BIN)/python $(DATA)/scoring/score_probes.py $(DATA)/data/probes.jsonl $(DATA)/data/trajectories --window $$window || exit; \
	done
	$(BIN)/python $(DATA)/scoring/score_recall.py $(DATA)/data/recall/*.jsonl
	EVERLOG_EMBEDDER=none $(BIN)/python $(DATA)/scoring/score_recall.py $(DATA)/data/recall/*.jsonl
	for flag in "" --keywords; do \
		$(BIN)/python $(DATA)/scoring/score_history.py $(DATA)/data/history/sessions.tar.xz $(DATA)/data/history/labels.jsonl $$flag || exit; \
	done
	$(BIN)/python $(DATA)/scoring/score_unprompted.py $(DATA)/data/people.jsonl $(DATA)/data/recall/longmemeval.jsonl
	$(BIN)/python -m benchmarks.search_ablation $(DATA)/data
	$(BIN)/python -m benchmarks.search_confidence $(DATA)/data
	$(BIN)/python -m benchmarks.search_confidence $(DATA)/data --embedder none
	$(BIN)/python -m benchmarks.search_speed $(DATA)/data/recall/locomo.jsonl
	$(BIN)/python -m benchmarks.importing $(DATA)/data/transcripts/*.jsonl
else
	@echo "The figures on public data were not run. Add DATA=FOLDER for those."
endif

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable .
	@touch $@

.venv-demo/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --constraint requirements-dev.txt --editable .
	@touch $@
