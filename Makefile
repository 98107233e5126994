PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test test-long lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	test -f demo/params.yaml || "$(BIN)/cxr" init demo --preset demo
	cd demo && "$(BIN)/cxr" run
	@echo
	@echo "Next: open the review page above and demo/outputs/audit.html, or: cd demo && ../.venv/bin/cxr ui"

test: $(INSTALLED)
	"$(BIN)/python" -m pytest -m "not long"

test-long: $(INSTALLED)
	"$(BIN)/python" -m pytest -m long

# mypy and import-linter walk real folders, so they get the tree as it is installed, with flows inside cxr.
lint: $(INSTALLED)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	rm -rf build/tree && mkdir -p build/tree && cp -R cxr build/tree/ && cp -R flows build/tree/cxr/
	cd build/tree && "$(BIN)/mypy" --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache cxr
	cd build/tree && "$(BIN)/lint-imports" --config ../../pyproject.toml --no-cache
