PYTHON ?= python3
VENV ?= .venv
PREFIX ?= /opt/flashcourse
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# Three on two cores, since many tests wait for a time limit or for the disk.
PYTEST := $(BIN)/python -m pytest -q -n 3 --dist worksteal

.PHONY: lab env test test-quick test-ci lint web notebooks catalogue demo html grade lab-box

lab: $(READY)
	$(BIN)/flashcourse start work

env: $(READY)

grade: $(READY)
	$(BIN)/flashgrade self work

$(READY): pyproject.toml constraints.txt
	@$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -I flashcourse/core/platforms.py
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev,transformers]"
	touch $@

test: $(READY)
	$(PYTEST) -m "not ci"

test-quick: $(READY)
	$(PYTEST) -m "not ci and not slow"

test-ci: $(READY)
	$(PYTEST) -m ci

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# Only for changing the browser code, which needs Node. What it builds is committed.
web:
	cd web && npm ci --no-audit --no-fund && npm run lint && npm run build

notebooks: $(READY)
	$(BIN)/python -m autograder.build

catalogue: $(READY)
	$(BIN)/python -m autograder.build.catalogue

html: $(READY)
	$(BIN)/python -m autograder.build.site build/html

demo: $(READY)
	$(BIN)/python -m demo build/demo

# For a shared machine. The checkout holds the answers, so it is closed to other accounts first, and
# only the students' bundle goes into PREFIX. COURSE names a course whose own notebooks are wanted,
# and TIMES a step_times.json from `make gpu-report`.
lab-box: $(READY)
	chmod go-rwx .
	umask 022 && bundle=$$(mktemp -d) && trap 'rm -rf "$$bundle"' EXIT \
	&& $(BIN)/flashgrade bundle "$$bundle" $(if $(COURSE),--course "$(COURSE)") $(if $(TIMES),--times "$(TIMES)") \
	&& $(PYTHON) -m venv "$(PREFIX)" \
	&& "$(PREFIX)/bin/python" -m pip install -c constraints.txt "$$bundle[transformers]" nbgrader jupyterhub

# No set-up: a GPU machine may have no network, and this needs only torch, triton, matplotlib and pytest.
.PHONY: gpu-report
gpu-report:
	$(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_report
