# Builds the shim and the command. `make help` lists the targets; each folder with targets of its
# own describes them in a *.mk file beside its sources.

VERSION := 0.2.0
BUILD   := build
DEPS    ?= .deps
PYTHON  ?= $(DEPS)/venv/bin/python

# SANITIZE=address,undefined or SANITIZE=thread, with a BUILD folder of its own.
SANITIZE_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all)
CUDA_INCLUDES   = $(shell DEPS=$(DEPS) scripts/cuda-includes)

CFLAGS ?= -O2 -g
PROJECT_CPPFLAGS = -I. -D_GNU_SOURCE -DMEMPOOL_VERSION='"$(VERSION)"' $(CUDA_INCLUDES) $(CPPFLAGS)
PROJECT_CFLAGS  := -std=gnu11 -Wall -Wextra -fPIC -fvisibility=hidden -pthread $(SANITIZE_FLAGS)
COMPILE = $(CC) $(PROJECT_CPPFLAGS) $(PROJECT_CFLAGS) $(CFLAGS) -MMD -MP
LINK    = $(CC) $(PROJECT_CFLAGS) $(CFLAGS) $(LDFLAGS)

as_cxx  = $(filter-out -std=% -Werror=implicit-%,$(1)) -std=c++17 -fno-exceptions -fno-rtti
objects = $(patsubst %,$(BUILD)/obj/%.o,$(basename $(1)))

# Archives, so that each program takes only the objects that it uses.
CORE  := $(BUILD)/obj/libcore.a
TOOLS := $(BUILD)/obj/libtools.a
sources_in    = $(sort $(shell find $(1) -name '*.c' -o -name '*.cpp'))
CORE_SOURCES := $(filter-out trace/read/%,$(call sources_in,base pool trace))
TOOL_SOURCES := $(filter-out tools/main.c,$(call sources_in,tools trace/read))
SHIM_SOURCES := $(filter-out interpose/host/%,$(call sources_in,interpose))

# jansson is linked statically and hidden, so that it can't clash with the program's own copy.
# ncurses is static too: conda puts another libtinfo on LD_LIBRARY_PATH, and the loader would warn.
SHIM_LIBS := -Wl,--wrap=stdin -l:libjansson.a -ldl -lm
TOOL_LIBS := -l:libjansson.a -l:libcsv.a -l:libarchive.a -lzstd -llzma -lz -ldw -lelf -lstdc++ -ldl -lm \
             -l:libncursesw.a -l:libtinfo.a $(LDLIBS)

.PHONY: all clean help
all: $(BUILD)/libmempool.so $(BUILD)/mempool ## build the shim and the command; installs nothing

$(BUILD)/libmempool.so: $(call objects,$(SHIM_SOURCES)) $(CORE)
	$(LINK) -shared -static-libgcc -Wl,-soname,libmempool.so,-z,now,--exclude-libs,ALL,-z,nodelete \
	    -Wl,--version-script,interpose/versions.map -o $@ $(filter %.o %.a,$^) $(SHIM_LIBS)

$(BUILD)/mempool: $(call objects,tools/main.c) $(TOOLS) $(CORE)
	$(LINK) -o $@ $^ $(TOOL_LIBS)

$(CORE): $(call objects,$(CORE_SOURCES))
$(TOOLS): $(call objects,$(TOOL_SOURCES))
$(CORE) $(TOOLS):
	@mkdir -p $(@D) && rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

# By the C compiler's driver, so that one CC sets the target and the sysroot for both languages.
# RapidJSON's assertions would double its time.
$(BUILD)/obj/trace/%.o: trace/%.cpp
	@mkdir -p $(@D)
	$(call as_cxx,$(COMPILE)) -DNDEBUG -ftree-vectorize -c -o $@ $<

clean: ## remove what was built
	rm -rf $(BUILD)

help: ## list the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(filter-out %.d,$(MAKEFILE_LIST)) | expand -t 16

include $(sort $(wildcard */*.mk tests/*/*.mk))
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

.DELETE_ON_ERROR:
.SECONDARY:
