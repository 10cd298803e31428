# The examples, and the demo that runs one of them.

DEMO_TRACE = $(BUILD)/demo.jsonl

.PHONY: demo
demo: ## get what is missing, build, and run an example under the shim; needs no GPU
	@$(SETUP) build
	@echo Building the shim, the command and the example.
	@$(MAKE) -s all $(BUILD)/examples/batches
	@rm -f $(DEMO_TRACE)
	@if scripts/has-gpu; then \
	    printf '\nRunning examples/batches.c on the GPU.\n\n'; \
	else \
	    printf '\nNo GPU here: running examples/batches.c on the simulated driver.\n\n'; \
	    export LD_LIBRARY_PATH='$(abspath $(BUILD))/sim'; \
	fi; \
	$(BUILD)/mempool run --trace $(DEMO_TRACE) $(BUILD)/examples/batches
	@echo && $(BUILD)/mempool stats $(DEMO_TRACE)

# The simulated driver stands in at link time only: the program loads whichever libcuda.so.1 it finds.
$(BUILD)/examples/batches: $(call objects,examples/batches.c) $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) -o $@ $^

$(BUILD)/examples/sort: $(BUILD)/obj/examples/sort.cu.o
	@mkdir -p $(@D)
	$(NVCC_BUILD) -o $@ $<

test-programs: $(BUILD)/examples/batches
gpu-programs: $(addprefix $(BUILD)/examples/,batches sort)
