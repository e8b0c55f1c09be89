VENV ?= .venv
EXTRAS ?= test

.PHONY: demo test test-firefox lint docs install

demo: install
	$(VENV)/bin/python examples/first_tree.py

test: install
	$(VENV)/bin/python -m pytest $(PYTEST_ARGS)

# From 1.65, Playwright sends emulation.setMediaFeaturesOverride, which Firefox ESR 153 lacks. WebGL needs a display.
test-firefox: EXTRAS = test,browser
test-firefox: install
	PATH="$$PATH:.tools/bin" uv pip install --quiet --python $(VENV)/bin/python --target .tools/playwright "playwright~=1.64.1"
	PYTHONPATH=".tools/playwright:$$PYTHONPATH" SCTREES_TEST_BROWSER=firefox-esr xvfb-run -a -s "-screen 0 1400x1000x24" \
	  $(VENV)/bin/python -m pytest tests/explorer --ignore tests/explorer/test_notebook.py $(PYTEST_ARGS)

# mypy checks the calls into the optional packages too, so they must be installed.
lint: EXTRAS = all,lint
lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	.ci/lint-js
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: EXTRAS = docs
docs: install
	rm -rf docs/_build docs/generated
	$(VENV)/bin/python -m sphinx --fail-on-warning docs docs/_build/html

install:
	@.ci/install "$(VENV)" "$(EXTRAS)"
