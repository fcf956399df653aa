# make run [PHOTOS=dir] [MODELS=name|dir] [PROJECT=dir]    make test    make lint
PYTHON ?= python3
PROJECT ?= data
BIN := .venv/bin
# uv finds or downloads the Python that .python-version names. Any python3 can install uv.
UV := .cache/uv/bin/uv
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --upgrade --editable

# Through the environment, so that a path may hold spaces and quotes.
export PHOTOS MODELS PROJECT

.PHONY: run test lint

run: .venv/installed
	@$(BIN)/python -m face_assets_tests.sample_run

test: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(UV):
	@case "$$(uname -s)" in Linux|Darwin) ;; \
		*) echo "Face Assets runs on Linux and macOS. On Windows, use WSL 2." >&2; exit 1;; esac
	$(PYTHON) -m venv .cache/uv
	.cache/uv/bin/pip install --quiet uv

.venv/created: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv
	@touch $@

.venv/installed: pyproject.toml .venv/created
	$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml .venv/created
	$(INSTALL) ".[dev]"
	@touch $@ .venv/installed
