# Each target sets up what it needs in $(VENV). ARGS goes to the program that it runs.
PYTHON ?= python3
VENV ?= .venv
RUN = $(VENV)/bin/python

.PHONY: demo demo-torch test test-packaging test-thread-engine test-vendor test-torch test-cuda12 test-vllm bench bench-torch bench-vllm reference hardware hardware-bench hardware-pack soak snapshots lint build clean
.PRECIOUS: $(VENV)/has-% $(VENV)-%/ready

demo: build $(VENV)/has-demo
	@$(RUN) examples/nearest_words.py $(ARGS)

demo-torch: build $(VENV)-torch/ready
	@$(VENV)-torch/bin/python examples/nearest_words.py --torch $(ARGS)

test: build $(VENV)/has-test $(VENV)/has-reference
	$(RUN) -m pytest -n auto --maxprocesses 4 -m "not vendor and not cuda12 and not packaging" $(ARGS)

test-packaging: build $(VENV)/has-test $(VENV)/has-packaging
	$(RUN) -m pytest -m packaging $(ARGS)

# `make test` takes io_uring where it works. This runs the tests that do file I/O on the other engine.
test-thread-engine: build $(VENV)/has-test $(VENV)/has-reference
	bash .ci/thread-engine "not vendor and not cuda12 and not torch" $(RUN) -m pytest $(ARGS)

test-vendor: build $(VENV)/has-test $(VENV)/has-vendor
	$(RUN) -m pytest -m vendor $(ARGS)

test-torch test-cuda12 test-vllm: test-%: build $(VENV)-%/ready
	$(VENV)-$*/bin/python -m pytest -m $* $(ARGS)

# The comparisons with fio are skipped where it is not installed.
bench: build $(VENV)/has-bench
	$(RUN) -m pytest benches $(ARGS)

bench-torch: build $(VENV)-torch/ready
	$(VENV)-torch/bin/python -m pytest benches --torch $(ARGS)

bench-vllm: build $(VENV)-vllm/ready
	$(VENV)-vllm/bin/python -m pytest benches --vllm $(ARGS)

# The API reference, in build/reference/index.html.
reference: build $(VENV)/has-docs
	$(RUN) -m sphinx --quiet --fail-on-warning --fresh-env docs/reference build/reference

# On a connected machine: put what the next two need in .hardware and .hardware-bench.
hardware-pack: $(VENV)/has-build $(VENV)/has-demo $(VENV)/has-reference
	$(RUN) -m tools.hardware.pack $(ARGS)

# On the machine with the GPU. It uses no network and no $(VENV), which would hide that machine's torch.
REPORT ?= build/hardware-report.txt
hardware:
	@$(PYTHON) -m tools.hardware.run --report "$(REPORT)" $(ARGS)

hardware-bench: REPORT = build/hardware-bench-report.txt
hardware-bench:
	@$(PYTHON) -m tools.hardware.run --report "$(REPORT)" --parts benchmarks $(ARGS)

soak: build
	PYTHONPATH=tests $(RUN) -m support.soak $(ARGS)

# Add what is new in the API to the lists of what is promised.
snapshots: build $(VENV)/has-test $(VENV)-torch/ready
	PYTHONPATH=tests $(RUN) tests/project/test_stable_api.py
	PYTHONPATH=tests $(RUN) tests/project/test_python_api.py
	PYTHONPATH=tests $(VENV)-torch/bin/python tests/project/test_python_api.py --torch

lint: build $(VENV)/has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	PATH="$(VENV)/bin:$$PATH" cython-lint $$(find accelrt benches examples -name '*.pyx' -o -name '*.pxd' -o -name '[!_]*.pxi')
	$(RUN) -m mypy
	$(RUN) -m mypy.stubtest --mypy-config-file pyproject.toml --allowlist tools/stubtest_allowlist.txt accelrt

# It builds in place, and again only what has changed.
build: $(VENV)/has-build
	@$(RUN) setup.py --quiet build_ext --inplace >&2

$(RUN):
	@echo "Setting up $(VENV) and building accelrt, which takes a few minutes." >&2
	@$(PYTHON) -m venv $(VENV)
	@echo "$(CURDIR)" > "$$($(RUN) -c 'import site; print(site.getsitepackages()[0])')/accelrt.pth"

$(VENV)/has-%: requirements/%.txt | $(RUN)
	@$(RUN) -m pip install --quiet --disable-pip-version-check -r $< >&2
	@touch $@

# These pin NVIDIA's wheels in their own ways, so each has an environment. It is the same Python, and the same build.
$(VENV)-%/ready: requirements/%.txt requirements/test.txt | $(RUN)
	@$(RUN) -m venv $(@D)
	@echo "$(CURDIR)" > "$$($(@D)/bin/python -c 'import site; print(site.getsitepackages()[0])')/accelrt.pth"
	@$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -r $< >&2
	@touch $@

# It sees the packages of $(VENV)-torch, and accelrt's entry points as an installation would give them.
SITE = -c 'import site; print(site.getsitepackages()[0])'
$(VENV)-vllm/ready: requirements/vllm.txt pyproject.toml $(VENV)-torch/ready
	@$(RUN) -m venv $(@D)
	@printf '%s\n' "$(CURDIR)" "$$($(VENV)-torch/bin/python $(SITE))" > "$$($(@D)/bin/python $(SITE))/accelrt.pth"
	@$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -r $< >&2
	@$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --no-compile vllm==0.36.0 >&2
	@$(RUN) setup.py --quiet egg_info --egg-base "$$($(@D)/bin/python $(SITE))" >&2
	@touch $@

clean:
	rm -rf build $(VENV) $(VENV)-torch $(VENV)-cuda12 $(VENV)-vllm accelrt/testing/lib
	find accelrt \( -name '*.so' -o -name '_*.pxi' -o -name _tables.py \) -delete
