PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
WITH_TORCH := $(VENV)/.torch

# These reach the shell through the environment, so that no character in them is special.
override BOARD := $(value BOARD)
override CONFIG := $(value CONFIG)
override PHOTOS := $(value PHOTOS)
override SEED := $(value SEED)
export BOARD CONFIG PHOTOS SEED
PHOTO_FOLDER = "$${PHOTOS:-$${TILEWRIGHT_MODELS:?give PHOTOS=FOLDER, a folder of pictures}/inputs}"
FOR_BOARD = $${CONFIG:+"--config=$$CONFIG"} -- "$$BOARD"

# The tests run in two processes, which should not also compete for threads.
export OMP_NUM_THREADS ?= 1
export OPENBLAS_NUM_THREADS ?= 1
# Packages are installed uncompiled, so without bytecode files every start would compile them again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test check lint test-slow docs dist lock clean
.PHONY: bench bench-boards bench-timing bench-tune bench-explore formal mutation networks resnet18
.PHONY: accuracy bench-llm regress regress-graphs regress-streams
.PHONY: synth timing check-estimate bitstream-config bitstream

demo: $(INSTALLED)
	$(BIN)/tilewright demo

test: $(WITH_TORCH)
	$(BIN)/pytest -n 2

check: lint test

lint: $(WITH_TORCH)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-slow: $(WITH_TORCH)
	$(BIN)/pytest -n 2 -m slow

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.cycles
	$(BIN)/python -m benchmarks.compiler
	$(BIN)/python -m benchmarks.quantiser
	$(BIN)/python -m benchmarks.simulators
	$(BIN)/python -m benchmarks.runtime
	$(BIN)/python -m benchmarks.cores
	$(BIN)/python -m benchmarks.boards
	$(BIN)/python -m benchmarks.language speed
	$(BIN)/python -m benchmarks.axes

bench-llm: $(INSTALLED)
	$(BIN)/python -m benchmarks.language perplexity cycles

accuracy: $(WITH_TORCH)
	$(BIN)/python -m benchmarks.accuracy --rtl -- $(PHOTO_FOLDER)

bench-boards: $(INSTALLED)
	$(BIN)/python -m benchmarks.max_boards

bench-timing: $(INSTALLED)
	$(BIN)/python -m benchmarks.simulators --only accuracy --networks benchmarks

bench-tune: $(INSTALLED)
	$(BIN)/python -m benchmarks.tuning
	$(BIN)/python -m benchmarks.tuner

bench-explore: $(INSTALLED)
	$(BIN)/python -m benchmarks.explorer

regress: regress-graphs regress-streams

regress-graphs: $(INSTALLED)
	$(BIN)/python -m verification.graphs --graphs 20000

regress-streams: $(INSTALLED)
	$(BIN)/python -m tilewright.sim.regress --units --all-bins \
		--streams 10000 --spec-every 10 --cocotb-every 400

formal: $(INSTALLED)
	$(BIN)/python -m verification.formal

mutation: $(INSTALLED)
	$(BIN)/python -m verification.mutation

networks: $(INSTALLED)
	$(BIN)/pytest -n 2 -m slow tests/test_networks.py

resnet18: $(INSTALLED)
	$(BIN)/python examples/resnet18.py -- $(PHOTO_FOLDER)

timing: SYNTH_OPTIONS = --timing
synth timing: $(INSTALLED)
ifeq ($(BOARD),)
	$(BIN)/python -m tilewright.hw.synth $(SYNTH_OPTIONS) $${YOSYS:+"--yosys=$$YOSYS"} -- "$${CONFIG:-reference}"
else
	$(BIN)/python -m tilewright.boards.synth $(SYNTH_OPTIONS) $${YOSYS:+"--yosys=$$YOSYS"} $(FOR_BOARD)
endif

bitstream-config: $(INSTALLED)
	$(BIN)/tilewright bitstream-config $(FOR_BOARD)

bitstream: $(INSTALLED)
	$(BIN)/tilewright bitstream $${SEED:+"--seed=$$SEED"} $(FOR_BOARD)

check-estimate: $(INSTALLED)
	$(BIN)/python -m benchmarks.resources

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

dist: $(INSTALLED)
	$(BIN)/python -m build --no-isolation

$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tilewright needs Python 3.11 or later: run make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@echo "Installing the locked packages into $(VENV)..."
	$(BIN)/pip install --quiet --no-deps --no-compile --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

# Apart, because it is large and the demo does without it.
$(WITH_TORCH): $(INSTALLED)
	@echo "Installing PyTorch into $(VENV)..."
	$(BIN)/pip install --quiet --no-compile --constraint requirements.lock torch==2.13.0
	touch $@

lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock

clean:
	rm -rf build $(VENV) .mypy_cache .pytest_cache .ruff_cache .import_linter_cache
