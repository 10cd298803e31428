.PHONY: soak soak-pool
soak: soak-pool

soak-pool: $(BUILD)/tests/unit/pool_random
	$< 100000000
