# Each target makes the virtual environment that it needs.
PYTHON ?= python3
DEV := .venv-dev/bin
TEST_TOOLS := hypothesis openpyxl polars pytest pytest-xdist scikit-learn
WORKERS := --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: demo check test test-windows test-lowest lint

demo: .venv/installed
	.venv/bin/cfsql demo

check: lint
	$(DEV)/pytest $(WORKERS) -m "not slow"

test: .venv-dev/installed
	$(DEV)/pytest $(WORKERS)

test-windows: .venv-dev/installed
	tests/wine.sh --numprocesses 2 -m "not slow"
	tests/wine.sh tests/test_command_sequence.py

# The quick tests, with the lowest version of each dependency that pyproject.toml allows.
test-lowest: .venv-dev/installed
	$(DEV)/uv venv --quiet --clear --python $(DEV)/python .venv-lowest
	$(DEV)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct \
		--editable ".[cloud,delta,excel,report,spark]"
	$(DEV)/uv pip install --quiet --python .venv-lowest $(TEST_TOOLS)
	.venv-lowest/bin/pytest $(WORKERS) -m "not slow"

lint: .venv-dev/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports --no-cache --no-logo

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv-dev/installed: pyproject.toml
	$(PYTHON) -m venv .venv-dev
	$(DEV)/pip install --quiet --upgrade pip
	$(DEV)/pip install --quiet --editable ".[dev,delta,excel,report,spark]"
	touch $@
