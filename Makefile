PYTHON ?= python3
SEQUENCES ?= 200
SPARKS ?= 3.5.10 4.0.5 4.1.4 4.2.1
# The slow tests of these files are what CI runs after `make test`, in two halves at once.
ABOUT_RUNS := tests/run/stream/test_repairs.py tests/run/batch/test_segments.py tests/run/batch/test_matching.py tests/run/write/test_owners.py tests/run/write/test_who_wins.py tests/run/batch/test_safe_batches.py tests/run/stream/test_safe_streams.py
THE_REST := tests/law/test_law.py::test_it_holds tests/run/stream/test_crashes.py $(filter-out $(ABOUT_RUNS),$(wildcard tests/released/test_*.py tests/connectors/test_safe_*.py))
BIN := .venv/bin
JAR := app/twinspark/_built/twinspark.jar
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: install demo test test-promises promises-about-runs other-promises test-slow law-test test-quick test-deploy test-matrix docs lint crash-test bench servers

install: $(JAR)

demo: install
	@$(BIN)/twinspark demo

test: lint servers
	$(BIN)/pytest -m "not slow and not deploy"

test-promises: promises-about-runs other-promises

promises-about-runs: install servers
	$(BIN)/pytest -m "slow and not deploy" $(ABOUT_RUNS)

other-promises: install servers
	$(BIN)/pytest -m "slow and not deploy" $(THE_REST) --sequences 5 -k "not heap"

test-slow: install servers
	$(BIN)/pytest -m slow

law-test: install servers
	@half=$$(( ($(SEQUENCES) + 1) / 2 )); \
	law="$(BIN)/pytest tests/law/test_law.py::test_it_holds"; \
	$$law --sequences $$half & first=$$!; \
	$$law --first-sequence $$half --sequences $$(( $(SEQUENCES) - half )); second=$$?; \
	wait $$first && exit $$second

test-matrix: install servers
	$(BIN)/pytest -m matrix
	scripts/test-matrix.sh "$(SPARKS)" -m matrix
	$(BIN)/pytest tests/spark/test_versions.py -k each_newer_spark

test-deploy: install servers
	@scripts/install-programs.sh
	$(BIN)/pytest -m deploy

test-quick: install servers
	$(BIN)/pytest -m "quick and not slow"

crash-test: install servers
	$(BIN)/pytest tests/run/stream/test_crashes.py --kills 50 -o faulthandler_timeout=0

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

docs: install
	$(BIN)/python scripts/reference.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

servers:
	@scripts/install-servers.sh

.venv/installed: pyproject.toml constraints.txt
	@scripts/check-tools.sh $(PYTHON)
	$(PYTHON) -m venv .venv
	@echo "Installing the Python packages. pyspark is large, so the first time takes a few minutes."
	$(PIP) --use-pep517 hatchling editables pyspark
	$(PIP) --no-build-isolation --editable '.[dev]'
	@touch $@

# Compiles the Java with warnings as errors.
$(JAR): .venv/installed spark-defaults.conf jobs/payments.py $(shell find codec dialects -type f)
	$(BIN)/python scripts/hatch_build.py
