# The wheel. pip runs wheel_hook.py, which runs `make wheel-tree`.

DIST  := $(BUILD)/dist
STRIP ?= strip
WHEEL_FOLDERS = $(filter-out bin lib lib/% share/doc/% share/mempool/python/%,$(INSTALL_FOLDERS))

.PHONY: dist wheel-tree
dist: ## build a manylinux wheel and a source archive in build/dist
	@$(SETUP) build dist
	rm -rf $(DIST) $(BUILD)/wheel/*.whl
	$(PYTHON) -m hatchling build -t sdist -d $(DIST)
	+$(PYTHON) -m hatchling build -t wheel -d $(BUILD)/wheel
	PATH="$(abspath $(dir $(PYTHON))):$$PATH" \
	    $(PYTHON) -m auditwheel repair -w $(DIST) $(BUILD)/wheel/*.whl
	@ls $(DIST)/*

# The libraries go in libexec, since `pip install --target` drops a wheel's lib folder.
wheel-tree: $(BUILD)/wheel/mempool $(call files_for,lib $(WHEEL_FOLDERS))
	install -D -s --strip-program=$(STRIP) -t "$(DESTDIR)/bin" $<
	install -D -s --strip-program=$(STRIP) -t "$(DESTDIR)/libexec/mempool" $(in/lib)
	$(foreach folder,$(WHEEL_FOLDERS),$(call fill_folder,$(DESTDIR),$(folder)))

# It carries all but glibc inside. Left to bundle shared libraries, auditwheel would put a Python
# launcher in the command's place, and every `mempool run` would pay for starting that.
GLIBC_LIBS := -ldl -lm
$(BUILD)/wheel/mempool: $(call objects,tools/main.c) $(TOOLS) $(CORE)
	@mkdir -p $(@D)
	$(LINK) -static-libgcc -o $@ $^ -Wl,-Bstatic,--start-group \
	    $(filter-out $(GLIBC_LIBS),$(TOOL_LIBS)) -lbz2 -Wl,--end-group,-Bdynamic $(GLIBC_LIBS)
