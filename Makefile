PYTHON ?= python3
DEVICE ?= $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo gpu || echo cpu)
MODEL ?= HuggingFaceTB/SmolVLM-256M-Instruct
ARGS ?=
BATCH_RUNS ?= 3

BIN := .venv/bin
INSTALLED := .venv/installed-$(DEVICE)
TOOLS := .venv/tools
CLIENTS := .venv/clients
TRAINERS := $(addprefix .venv/trainers/,ms-swift ms-swift-3 ms-swift-2 llama-factory trl)
LLAMA_CPP ?= .venv/llama.cpp
LLAMA_SERVER := $(LLAMA_CPP)/build/bin/llama-server
CURRENT_VLLM := .venv/current-vllm
ON_CURRENT_VLLM := own_families native_families newer_families xcomposer2 experts quantized \
	other_set_ups stages_and_replicas shortened_context compiled_tables patches \
	check_model fallback_family
CORE_OF_GPU_ROUTE := engine plan slot_swap
WITH_TOOLS := PATH="$$PATH:$(CURDIR)/$(TOOLS)/bin"
LOCK := $(BIN)/uv pip compile --quiet --generate-hashes --no-header --no-annotate \
	--python-version 3.11 --python-platform x86_64-manylinux_2_34

.PHONY: serve install check lint unit test test-all test-gpu test-gpu-route test-gpu-route-current test-gpu-route-previous test-current-vllm test-current-vllm-all test-models test-clients test-trainers test-deploy soak manifests bench bench-adapters bench-one-user bench-speculation bench-eval bench-batch bench-scale bench-images bench-documents bench-health bench-memory chart lock

serve: install  ## Serve MODEL; ARGS adds flags
	$(BIN)/lorascope serve $(MODEL) $(ARGS)

install: $(INSTALLED)  ## Build .venv for DEVICE (cpu or gpu)

check: install  ## Lint, types, import layers, and the tests that need no engine
	@$(MAKE) --no-print-directory --jobs=2 --output-sync lint unit

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

unit: install
	$(BIN)/pytest tests/unit

test: install  ## The unit tests, the page in Chromium, and every feature on the real engine
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile tests/unit tests/browser
	$(BIN)/pytest tests/engine tests/released

test-all: test  ## Also the long tests, most of which need an engine of their own
	$(BIN)/pytest tests/slow

test-gpu: install  ## For a real GPU: the engine's suite and a short benchmark, with a report to paste
	$(BIN)/python -m tests.gpu_report $(ARGS)

test-gpu-route: test-gpu-route-current install  ## The GPU's code on a CPU: all on 0.35, the core on 0.32
	$(BIN)/pytest $(CORE_OF_GPU_ROUTE:%=tests/gpu_route/test_%.py) $(ARGS)

test-gpu-route-current: $(CURRENT_VLLM)/installed  ## All of it on vLLM 0.35
	$(CURRENT_VLLM)/bin/pytest tests/gpu_route $(ARGS)

test-gpu-route-previous: install  ## All of it on vLLM 0.32
	$(BIN)/pytest tests/gpu_route $(ARGS)

test-current-vllm: $(CURRENT_VLLM)/installed  ## The engine's suite on vLLM 0.35's V2 runner, on a CPU
	$(CURRENT_VLLM)/bin/pytest tests/engine $(ARGS)

test-current-vllm-all: $(CURRENT_VLLM)/installed  ## Every family, 4 bits, several ranks and each patch, on 0.35
	$(CURRENT_VLLM)/bin/pytest $(ON_CURRENT_VLLM:%=tests/slow/test_%.py) $(ARGS)

test-models: install  ## Every architecture against PEFT; then the table in docs/models.md
	$(BIN)/pytest tests/models $(ARGS)
	$(BIN)/python -m tests.models.results

test-clients: install $(CLIENTS)  ## LangChain, LiteLLM, docling, guidellm and `vllm bench serve`
	$(BIN)/pytest tests/clients

test-trainers: install $(TRAINERS:%=%/installed)  ## Train with ms-swift, LLaMA-Factory and TRL, and serve the results
	$(BIN)/python -m tests.trainers.train
	$(BIN)/python -m tests.trainers.record_formats
	$(BIN)/pytest tests/trainers $(ARGS)

test-deploy: install $(TOOLS)  ## The chart on a real API server, the rules, and the packages
	$(WITH_TOOLS) $(BIN)/pytest tests/deploy

soak: install $(TOOLS)  ## 30 minutes of overload, and a rolling restart behind nginx
	$(WITH_TOOLS) $(BIN)/pytest --capture=tee-sys tests/soak

manifests: $(TOOLS)  ## Rewrite the plain manifests from the chart
	$(WITH_TOOLS) helm template lorascope deploy/chart > deploy/kubernetes.yaml

# The quick parts come first, so that a missing program shows within minutes.
bench: bench-documents bench-memory bench-health bench-images bench-one-user bench-speculation bench-adapters bench-scale bench-eval bench-batch  ## Compare with stock `vllm serve`; needs an idle machine

bench-adapters: install
	$(BIN)/python -m benchmarks.throughput $(ARGS)

bench-one-user: install $(LLAMA_SERVER)
	$(BIN)/python -m benchmarks.one_user --llama-server $(LLAMA_SERVER) \
		--converter $(LLAMA_CPP)/convert_hf_to_gguf.py

bench-speculation: install examples/output
	$(BIN)/python -m benchmarks.speculation

bench-eval: install
	$(BIN)/python -m benchmarks.eval

bench-batch: install
	$(BIN)/python -m benchmarks.batch --runs $(BATCH_RUNS)

bench-scale: install
	$(BIN)/python -m benchmarks.many_adapters
	$(BIN)/python -m benchmarks.growth

bench-images: install
	$(BIN)/python -m benchmarks.images
	$(BIN)/python -m benchmarks.image_load

bench-documents: install
	$(BIN)/python -m benchmarks.documents

bench-health: install
	$(BIN)/python -m benchmarks.health $(ARGS)

bench-memory: install
	$(BIN)/python -m benchmarks.four_bits

chart: install  ## Redraw the chart from the table in docs/benchmarks.md
	$(BIN)/python -m benchmarks.chart

lock: $(BIN)/uv  ## Rewrite the lock files from pyproject.toml
	echo uv | $(LOCK) - -o requirements/uv.txt
	$(LOCK) pyproject.toml --group dev --extra gpu -o requirements/gpu.txt
	$(LOCK) pyproject.toml --group dev --extra cpu -o requirements/cpu.txt \
		--override requirements/cpu-overrides.txt
	$(LOCK) --no-deps requirements/current-vllm.in -o requirements/current-vllm.txt

$(TOOLS): | $(BIN)/uv
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge \
		etcd kubernetes-helm kubernetes-server nginx

$(CURRENT_VLLM)/installed: requirements/cpu.txt requirements/current-vllm.txt \
		tests/stand_ins/install-current-vllm.sh | $(BIN)/uv
	tests/stand_ins/install-current-vllm.sh $(BIN)/uv $(CURRENT_VLLM)
	touch $@

.venv/llama.cpp/build/bin/llama-server: | $(BIN)/uv
	benchmarks/build-llama-cpp.sh $(BIN)/python .venv/llama.cpp

examples/output: | install
	$(BIN)/python -m examples.train

$(CLIENTS): pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $@
	$(BIN)/uv pip install --quiet --python $@/bin/python --group clients

.venv/trainers/%/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --group $*
	touch $@

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Lorascope needs Python 3.11 or later: try make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --require-hashes -r requirements/uv.txt

$(INSTALLED): pyproject.toml requirements/$(DEVICE).txt | $(BIN)/uv
	@echo "Installing vLLM for $(DEVICE) into .venv (about 6 GB)"
	rm -f .venv/installed-*
	$(BIN)/uv pip sync --python $(BIN)/python --require-hashes --compile-bytecode \
		requirements/uv.txt requirements/$(DEVICE).txt
	$(BIN)/uv pip install --python $(BIN)/python --no-deps --no-build-isolation --editable .
	touch $@
