PYTHON ?= python3
# More than there are cores: much of a test is waiting for another process.
WORKERS ?= 4
# Which tests `make test` runs. With `MARKS=` it runs them all.
MARKS ?= not long
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint deploy/constraints.txt --editable
JAVASCRIPT := tests/support/javascript
OPENAPI := tests/support/github/openapi
PINS := pyproject.toml deploy/constraints.txt
# pip compiles nothing, so without bytecode every process would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart test test-long check chaos simulate bench github-openapi

quickstart: .venv/runtime.done
	@sh docs/examples/quickstart.sh "$(CURDIR)/$(BIN)"

test: .venv/test.done github-openapi
	$(BIN)/pytest --numprocesses $(WORKERS) -m '$(MARKS)' $(ARGS)

test-long: .venv/test.done github-openapi $(JAVASCRIPT)/node_modules/.done
	$(BIN)/pytest --numprocesses $(WORKERS) -m long $(ARGS)

check: .venv/check.done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports

chaos: .venv/test.done
	$(BIN)/python -m tests.chaos $(ARGS)

simulate: .venv/test.done
	$(BIN)/python -m tests.simulation $(ARGS)

bench: .venv/test.done .venv/bench.done
	$(BIN)/python -m tests.benchmarks.peers
	$(BIN)/python -m tests.benchmarks.warm_run
	$(BIN)/python -m tests.benchmarks.trace_inserts
	$(BIN)/python -m tests.chaos takeover
	$(BIN)/python -m tests.benchmarks.idle_stack
	$(BIN)/python -m tests.benchmarks.peers.controls
	$(BIN)/python -m tests.benchmarks.peers.fleet
	$(BIN)/python -m tests.benchmarks.claims
	$(BIN)/python -m tests.benchmarks.loud_agent
	$(BIN)/python -m tests.benchmarks.waiting_attempts
	$(BIN)/python -m tests.benchmarks.proof_wait
	$(BIN)/python -m tests.benchmarks.build_caches
	$(BIN)/python -m tests.benchmarks.watch_history
	$(BIN)/python -m tests.benchmarks.remote_snapshots

$(JAVASCRIPT)/node_modules/.done: $(JAVASCRIPT)/package.json
	npm install --prefix $(JAVASCRIPT) --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel error
	@touch $@

# GitHub's descriptions of its REST API and its webhooks, which the tests hold the stand-in to.
github-openapi: $(OPENAPI)/openapi-24.0.0.json $(OPENAPI)/openapi-webhooks-12.1.0.json

# Only one file is taken from each package: the first would unpack to 400 MB.
$(OPENAPI)/%.json:
	@mkdir -p $(@D)
	cd $(@D) && npm pack --loglevel error @octokit/$$(echo $* | sed 's/-\([0-9]\)/@\1/')
	tar -xzOf $(@D)/octokit-$*.tgz package/generated/api.github.com.json > $@.part
	@rm $(@D)/octokit-$*.tgz && mv $@.part $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runtime.done: $(PINS) | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/%.done: $(PINS) | $(BIN)/python
	$(INSTALL) '.[$*]'
	@touch $@
