# Every target first builds its environment, in $(VENV), from the pinned requirements.txt.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := $(VENV)/.ready
# More settings for texbench, such as ARGS="jobs=4 data_dir=/data".
ARGS ?=
STUDIES := leaderboard robustness sclbp ablation guo

.PHONY: help install demo data reproduce-tables $(STUDIES) deep test test-deep test-install lint docs bench pin

help:
	@echo "make demo              a table from built-in images, with no download"
	@echo "make reproduce-tables  the CHLBP paper's Tables I and II, in results/"
	@echo "make data              download and verify the leaderboard's data sets"
	@echo "make deep              install the extra deep, for the pretrained networks"
	@echo "make leaderboard       a study, in results/; also robustness, sclbp, ablation, guo"
	@echo "make bench             speed against other libraries; add ARGS=--tables or --commands"
	@echo "make test              the tests"
	@echo "make test-deep         the tests of the pretrained networks, which download two"
	@echo "make test-install      run the package as installed from a wheel and from a git URL"
	@echo "make lint              ruff, the import contracts and mypy"
	@echo "make docs              the manual and the API reference, in build/site/"
	@echo "make install           only the environment; the command is then $(BIN)/texbench"
	@echo "make pin               regenerate requirements.txt from pyproject.toml; ARGS=--upgrade"

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 15) or sys.exit( \
	  'texbench needs Python 3.15 or later; set PYTHON, as in: make PYTHON=python3.15')"
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	@touch $@

install: $(READY)

deep: $(READY)
	$(BIN)/python -m pip install --quiet --constraint requirements.txt --editable ".[deep]"

demo: $(READY)
	$(BIN)/texbench experiment=demo $(ARGS)

data: $(READY)
	$(BIN)/python scripts/download.py $(ARGS)

reproduce-tables: $(READY)
	$(BIN)/texbench experiment=tables output_dir=results overwrite=true $(ARGS)

$(STUDIES): $(READY)
	$(BIN)/texbench experiment=$@ output_dir=results/$@ overwrite=true $(ARGS)

# Idle BLAS and OpenMP threads busy-wait, and the tests' matrices are small.
test: export OMP_NUM_THREADS = 1
test: $(READY)
	$(BIN)/python -m pytest --quiet --numprocesses=auto --maxprocesses=4

test-deep: deep
	$(BIN)/python -m pytest --quiet tests/deep

test-install: $(READY)
	$(BIN)/python scripts/check_install.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site
	@echo "Open build/site/docs/index.html"

bench: $(READY)
	$(BIN)/python scripts/bench.py $(ARGS)

pin: $(READY)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.15 --extra dev --no-annotate \
	  --custom-compile-command "make pin" --output-file requirements.txt pyproject.toml $(ARGS)
