# The tests that need a GPU. They run in the Python that has the frameworks, GPU_PYTHON, which also
# needs pytest, pytest-timeout and pytest-xdist. Other *.mk files add to `gpu-programs`.

GPU_PYTHON  ?= python3
GPU_WORKERS ?= 8
GPU_BUILD   := $(BUILD)/tests/gpu
CUDA_LIBS    = $(dir $(realpath $(shell command -v $(NVCC))))../lib64

.PHONY: test-gpu gpu-programs
test-gpu: need-gpu ## run the tests on real frameworks and the real driver; needs a GPU
	@$(SETUP) build
	$(MAKE) gpu-programs
	TEST_BUILD_DIR=$(abspath $(BUILD)) $(GPU_PYTHON) -m pytest -q -rs -n $(GPU_WORKERS) \
	    --maxschedchunk 1 tests/gpu

gpu-programs: all ## build what test-gpu and bench run, to copy to a machine with a GPU
gpu-programs: $(addprefix $(GPU_BUILD)/,planted_bug sort-shared python/filecheck)

$(GPU_BUILD)/planted_bug: $(BUILD)/obj/tests/gpu/planted_bug.cu.o
	@mkdir -p $(@D)
	$(NVCC_BUILD) -o $@ $<

# nvcc links the CUDA runtime statically unless told otherwise.
$(GPU_BUILD)/sort-shared: $(BUILD)/obj/examples/sort.cu.o
	@mkdir -p $(@D)
	cp $(CUDA_LIBS)/libcudart.so.[0-9][0-9] $(@D)
	$(NVCC_BUILD) -cudart shared -Xlinker -rpath,'$$ORIGIN' -o $@ $<

# numba.cuda's own tests import it.
$(GPU_BUILD)/python/filecheck:
	@$(SETUP) gpu
	@mkdir -p $(@D)
	cp -r $(DEPS)/gpu/filecheck $@
