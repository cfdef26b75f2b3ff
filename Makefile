# Every target installs what it needs into .venv. It takes only make and Python 3.11 or newer.
# With UV_TORCH_BACKEND=cpu in the environment, uv takes the small CPU build of torch.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder

.PHONY: demo test test-quick test-oldest soak bench lint pins clean

demo: .venv/site
	$(BIN)/fedtutor demo $(ARGS)

test: .venv/dev
	$(PYTEST) -m "not soak" $(ARGS)

test-quick: .venv/dev
	$(PYTEST) -m "not slow and not containers and not soak" $(ARGS)

# The oldest version that pyproject.toml allows of each library that it gives a range.
test-oldest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-oldest
	sed -n 's/.*"\([a-z][a-z0-9-]*\)>=\([0-9.]*\)[";].*/\1==\2.*/p' pyproject.toml > .venv-oldest/floors.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-oldest/bin/python \
		--constraint .venv-oldest/floors.txt --editable '.[dev,srcml]'
	.venv-oldest/bin/pytest -m "not slow and not containers and not soak" $(ARGS)

soak: .venv/dev
	$(BIN)/pytest -m soak $(ARGS)

bench: .venv/dev
	$(INSTALL) --no-deps pykt-toolkit==0.0.38 girth==0.8.0
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The versions that the images install. torch is pinned apart, since its CPU build has its own source.
PIN := $(BIN)/uv pip compile --quiet --no-header --no-annotate --python-version 3.12 \
	--python-platform linux --excludes deploy/requirements/torch.txt pyproject.toml --group build
pins: $(BIN)/uv
	$(PIN) --output-file deploy/requirements/server.txt
	$(PIN) --extra site --output-file deploy/requirements/site.txt

clean:
	rm -rf .venv .venv-oldest

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/site .venv/dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[$(@F)]'
	touch $@
