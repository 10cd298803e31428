# The report's page, joined into one file that the command embeds, and the tests that load the page
# and the exports in the programs that they are for.

PAGE         := tools/report/page
REPORT_PAGE  := $(BUILD)/obj/$(PAGE)/joined.html
# Each after those that it imports. Joined, they are one module, so the imports are dropped.
PAGE_SCRIPTS := $(patsubst %,$(PAGE)/%.js,format dom data state chart zoom layers timeline \
                  addresses flame model/modules sizes table model/holders lines \
                  ranks findings overview main)

$(REPORT_PAGE): $(PAGE)/page.html $(PAGE)/style.css $(PAGE_SCRIPTS)
	@mkdir -p $(@D)
	sed -e '/^import .*;$$/d' -e '/^import /,/;$$/d' $(PAGE_SCRIPTS) >$@.js
	sed -e '/<style>/r $(PAGE)/style.css' -e '/<script type="module">/r $@.js' $< >$@

$(BUILD)/obj/tools/report/page.o: $(REPORT_PAGE)
$(BUILD)/obj/tools/report/page.%: PROJECT_CPPFLAGS += -DREPORT_PAGE='"$(REPORT_PAGE)"'

.PHONY: lint-page test-viewers
lint-page:
	@$(SETUP) lint-page
	$(DEPS)/biome/bin/biome ci --error-on-warnings $(PAGE)
	tidy -quiet -errors --drop-empty-elements no $(PAGE)/page.html

test-viewers: ## get Chromium and the other viewers, and load the report and the exports in them
	@$(SETUP) build test torch browser viewers
	$(MAKE) all sim
	$(PYTEST) tests/viewers
