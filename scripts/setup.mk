# What a build needs from the machine: packages, and for some targets nvcc and a GPU.

SETUP = DEPS='$(DEPS)' CC='$(CC)' CPPFLAGS='$(CPPFLAGS)' scripts/setup

# Before the first object, so that a missing package is one clear line and not a compiler's error.
$(call objects,$(CORE_SOURCES) $(TOOL_SOURCES) $(SHIM_SOURCES) tools/main.c): | $(BUILD)/.checked
$(BUILD)/.checked: scripts/packages
	@$(SETUP) --check build
	@mkdir -p $(@D) && touch $@

NVCC      ?= nvcc
CUDA_ARCH ?= sm_90
# -arch gives machine code for that GPU, and PTX for later ones.
NVCC_BUILD = $(NVCC) -std=c++17 -O2 -arch=$(CUDA_ARCH) -I. -Xcompiler -Wall,-Wextra,-g1

$(BUILD)/obj/%.cu.o: %.cu | need-nvcc
	@mkdir -p $(@D)
	$(NVCC_BUILD) -MMD -MP -c -o $@ $<

.PHONY: need-gpu need-nvcc
need-gpu:
	@scripts/has-gpu || { echo 'make $(MAKECMDGOALS) needs an NVIDIA GPU, and nvidia-smi shows' \
	    'none; `make test` and `make demo` run without one' >&2; exit 1; }

need-nvcc:
	@command -v $(NVCC) >/dev/null || { echo 'the GPU tests and benchmarks need nvcc; put a CUDA' \
	    'toolkit on PATH, or set NVCC' >&2; exit 1; }
