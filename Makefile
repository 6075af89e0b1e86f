# Any Python that has pip. It only installs uv, which gets the Python in .python-version.
PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
UV := .uv/bin/uv
BIN := .venv/bin

# TORCH=cpu selects PyTorch's CPU build, and TORCH= selects PyPI's. Later commands keep the choice.
INSTALLED_TORCH := $(shell cat .venv/torch-backend 2>/dev/null)
TORCH := $(INSTALLED_TORCH)
INSTALL := $(UV) pip install --quiet --python .venv --constraints constraints.txt \
	--compile-bytecode $(if $(TORCH),--torch-backend=$(TORCH))
ifneq ($(TORCH),$(INSTALLED_TORCH))
INSTALL += --reinstall-package torch
.PHONY: .venv/installed .venv/installed-dev
endif

QUICK_TESTS := install layout metrics significance splits text

.PHONY: run test quick lint format pins

run: .venv/installed
	$(BIN)/python train.py $(ARGS)

# With PYTHONDONTWRITEBYTECODE set, each command under test would compile the source again.
test: lint
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest --numprocesses=2

quick: lint
	$(BIN)/python -m pytest --quiet --numprocesses=2 $(QUICK_TESTS:%=tests/test_%.py)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

pins: $(UV)
	$(UV) pip compile pyproject.toml --quiet --upgrade --all-extras --universal \
		--python-version $(PYTHON_VERSION) --no-annotate --no-header --output-file constraints.txt

# Inside the checkout, pyenv would demand the version in .python-version of $(PYTHON).
$(UV): constraints.txt
	cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --constraint constraints.txt uv
	@touch $@

# Replace a .venv that is missing, broken or of another Python version.
VENV_VERSION := $(shell $(BIN)/python -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)
ifneq ($(VENV_VERSION),$(PYTHON_VERSION))
.PHONY: .venv/pyvenv.cfg
endif
.venv/pyvenv.cfg: | $(UV)
	$(UV) venv --quiet --clear --seed --python $(PYTHON_VERSION) .venv

.venv/installed: pyproject.toml constraints.txt .venv/pyvenv.cfg | $(UV)
	@echo "Installing into .venv; the first time takes a few minutes."
	$(INSTALL) --editable .
	@echo $(TORCH) > .venv/torch-backend
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt .venv/pyvenv.cfg | $(UV)
	@echo "Installing the development tools into .venv; the first time takes a few minutes."
	$(INSTALL) --editable ".[dev]"
	@echo $(TORCH) > .venv/torch-backend
	@touch .venv/installed $@
