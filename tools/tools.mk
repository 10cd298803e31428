# What is made from the command's own tables.

$(BUILD)/mempool.1: $(BUILD)/mempool
	$< manual >$@

$(BUILD)/mempool.bash: $(BUILD)/mempool
	$< manual --format bash >$@

.PHONY: options-doc
options-doc: $(BUILD)/mempool ## rewrite the table in docs/options.md from the option table
	$< manual --format options >$(BUILD)/options-table.md
	sed -i -e '/^<!-- table/r $(BUILD)/options-table.md' -e '/^<!-- table/,/^$$/{/^|/d}' docs/options.md
