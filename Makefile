PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/installed
# Two at a time, a thread each: most of a test's time goes to work that only one core can do.
PYTEST := OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest --numprocesses 2 --dist loadgroup

.PHONY: install compiled demo test test-long test-team lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --no-compile --constraint constraints.txt --editable ".[dev,team]"
	@# pip would compile on one core. Some packages hold files for other versions of Python, which fail and do no harm.
	"$(BIN)/python" -m compileall -qq -j 0 .venv/lib || true
	touch $@

# The tests start hundreds of processes, and PYTHONDONTWRITEBYTECODE would have each compile cxr again.
compiled: $(INSTALLED)
	"$(BIN)/python" -m compileall -q cxr flows

demo: $(INSTALLED)
	test -f demo/params.yaml || "$(BIN)/cxr" init demo --preset demo
	cd demo && "$(BIN)/cxr" run
	@echo
	@echo "Next: open the review page above and demo/outputs/audit.html, or: cd demo && ../.venv/bin/cxr ui"

# `make test TESTS="not team"` adds the long ones, which then share the studies that the others made.
TESTS ?= not long and not team
test: compiled
	$(PYTEST) -m "$(TESTS)"

test-long: compiled
	$(PYTEST) -m long

test-team: compiled .venv/services
	PATH="$(CURDIR)/.venv/services/bin:$$PATH" infra/loopback-only.sh "$(BIN)/python" -m pytest -m team

# The versions of infra/compose.yaml.
.venv/services: | $(INSTALLED)
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge postgresql=18.6 seaweedfs=4.18 docker-compose=5.5.1

# mypy and import-linter walk real folders, so they get the tree as it is installed, with flows inside cxr.
lint: $(INSTALLED)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	rm -rf build/tree && mkdir -p build/tree && cp -R cxr build/tree/ && cp -R flows build/tree/cxr/
	cd build/tree && "$(BIN)/mypy" --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache cxr
	cd build/tree && "$(BIN)/lint-imports" --config ../../pyproject.toml --no-cache
