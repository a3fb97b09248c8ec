# Each target sets up what it needs in $(VENV). ARGS goes to the program that it runs.
PYTHON ?= python3
VENV ?= .venv
RUN = $(VENV)/bin/python

.PHONY: demo test test-vendor bench hardware hardware-pack soak lint build clean
.PRECIOUS: $(VENV)/has-%

demo: build $(VENV)/has-demo
	@$(RUN) examples/nearest_words.py $(ARGS)

test: build $(VENV)/has-test $(VENV)/has-reference
	$(RUN) -m pytest -m "not vendor" $(ARGS)

test-vendor: build $(VENV)/has-test $(VENV)/has-vendor
	$(RUN) -m pytest -m vendor $(ARGS)

bench: build $(VENV)/has-bench
	$(RUN) -m pytest benches $(ARGS)

# On a connected machine: put all that `make hardware` needs in .hardware.
hardware-pack: $(VENV)/has-build $(VENV)/has-demo $(VENV)/has-reference
	$(RUN) -m tools.hardware.pack $(ARGS)

# On the machine with the GPU. It uses no network and no $(VENV), which would hide that machine's torch.
REPORT ?= build/hardware-report.txt
hardware:
	@$(PYTHON) -m tools.hardware.run --report "$(REPORT)" $(ARGS)

soak: build
	$(RUN) tests/soak.py $(ARGS)

lint: build $(VENV)/has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	PATH="$(VENV)/bin:$$PATH" cython-lint $$(find accelrt benches examples -name '*.pyx' -o -name '*.pxd')
	$(RUN) -m mypy
	$(RUN) -m mypy.stubtest --mypy-config-file pyproject.toml --allowlist tools/stubtest_allowlist.txt accelrt

# It builds in place, and again only what has changed.
build: $(VENV)/has-build
	@$(RUN) setup.py --quiet build_ext --inplace >&2

$(RUN):
	@echo "Setting up $(VENV) and building accelrt, which takes a minute or two." >&2
	@$(PYTHON) -m venv $(VENV)
	@echo "$(CURDIR)" > "$$($(RUN) -c 'import site; print(site.getsitepackages()[0])')/accelrt.pth"

$(VENV)/has-%: requirements/%.txt | $(RUN)
	@$(RUN) -m pip install --quiet --disable-pip-version-check -r $< >&2
	@touch $@

clean:
	rm -rf build $(VENV) accelrt/testing/lib
	find accelrt \( -name '*.so' -o -name '*.pxi' -o -name _tables.py \) -delete
