# Every tests/fuzz/NAME.c is a libFuzzer program, started from the files in seeds/NAME. What it
# learns, and any input that breaks it, stay in $(BUILD)/fuzz. `make fuzz-NAME` runs one.

FUZZ_SECONDS ?= 600
FUZZ_CC      ?= clang
FUZZERS      := $(patsubst tests/fuzz/%.c,fuzz-%,$(wildcard tests/fuzz/*.c))

.PHONY: fuzz fuzz-programs $(FUZZERS)
fuzz: $(FUZZERS) ## fuzz the trace, snapshot and CSV readers and the option parser, for FUZZ_SECONDS each

fuzz-programs:
	@$(SETUP) build fuzz
	$(MAKE) BUILD=$(BUILD)/fuzz CC='$(FUZZ_CC)' CFLAGS='-O1 -g' \
	    SANITIZE=fuzzer-no-link,address,undefined $(FUZZERS:%=$(BUILD)/fuzz/%)

# No symbol server is asked about the build ids that a fuzzer makes up.
$(FUZZERS): fuzz-%: fuzz-programs
	@mkdir -p $(BUILD)/fuzz/corpus/$*
	DEBUGINFOD_URLS= $(BUILD)/fuzz/$@ -max_total_time=$(FUZZ_SECONDS) -timeout=10 \
	    -close_fd_mask=2 -verbosity=0 \
	    -print_final_stats=1 -artifact_prefix=$(BUILD)/fuzz/$*- $(BUILD)/fuzz/corpus/$* \
	    $(wildcard tests/fuzz/seeds/$*)

$(FUZZERS:%=$(BUILD)/%): $(BUILD)/fuzz-%: $(BUILD)/obj/tests/fuzz/%.o $(TOOLS) $(CORE)
	$(LINK) -fsanitize=fuzzer -o $@ $^ $(TOOL_LIBS)
