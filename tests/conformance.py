"""Runs the cases of tests/shim/conformance/ on either driver, without and with the shim."""

from dataclasses import dataclass, field

from harness import BUILD, SANITIZED, read_events, run

PROGRAM = BUILD / "tests/shim/conformance"
POOLS = ("auto", "fine", "round", "naive", "arena", "off")

# The cases that a setting changes on purpose. docs/promises.md has the same list in words.
ONLY_FINE_PROMISES = {
    "a_program_that_never_frees_takes_what_the_driver_would",
    "what_fits_with_one_percent_to_spare_still_fits",
    "held_memory_stays_near_the_peak_in_use",
    "idle_blocks_go_back_at_the_next_free",
    "idle_blocks_go_back_at_the_next_synchronise",
    "idle_blocks_go_back_at_a_free_that_bypasses_the_pool",
    "a_long_lived_block_goes_back_when_freed",
    "a_large_one_off_block_goes_back_when_freed",
    "a_large_block_is_aligned_for_rdma",
    "what_fitted_still_fits_among_small_survivors",
    "what_fitted_still_fits_among_survivors_that_could_straddle_pages",
}
CHANGED_ON_PURPOSE = {
    "round": ONLY_FINE_PROMISES,
    "naive": ONLY_FINE_PROMISES,
    "arena": ONLY_FINE_PROMISES,
    "swap": {
        "the_limit_caps_device_memory_and_shows_in_the_info",
        "a_driver_error_reaches_the_program",
        "kernels_that_wait_for_each_other_run_while_the_cache_is_released",
    },
    "barrier": {
        "free_waits_for_running_kernel",
        "free_waits_for_the_owner_when_another_context_is_current",
        "after_a_kernel_fault_alloc_and_free_report_it",
        "a_free_is_the_first_to_report_a_kernel_fault",
    },
}
# What a faulty program can see under any pool.
STILL_OBSERVABLE = {"a_copy_past_the_end_is_invalid", "a_large_new_block_reads_zero"}


@dataclass(frozen=True)
class Setup:
    pool: str | None = None  # None: without the shim
    free: str = "sync"
    plan: str = "off"
    swap: str = "off"
    churn: bool = False  # every allocation comes from a stack that churns

    def __str__(self):
        name = self.pool if self.plan == "off" else "plan"
        name = name if self.swap == "off" else "swap"
        name = "churned" if self.churn else name
        return f"{name}-{self.free}" if self.pool else "no-shim"

    @property
    def settings(self):
        return {
            "MEMPOOL_POOL": self.pool or "",
            "MEMPOOL_FREE": self.free,
            "MEMPOOL_PLAN": self.plan,
            "MEMPOOL_SWAP": self.swap,
        } | ({"CONFORMANCE_CHURN": "1"} if self.churn else {})

    @property
    def pools(self):
        return self.pool not in (None, "off")


SETUPS = [Setup(), Setup("off")] + [
    Setup(pool, free) for pool in POOLS if pool != "off" for free in ("sync", "barrier")
]
SETUPS += [Setup("auto", churn=True), Setup("auto", "barrier", churn=True)]
SETUPS.append(Setup("arena", "barrier", "auto"))
for covered in ("auto", "naive"):  # by the churned auto, and by round
    SETUPS.remove(Setup(covered, "barrier"))
if SANITIZED:  # slow, and these reach all the code
    SETUPS = [Setup("fine"), Setup("round", "barrier"), Setup("arena", "barrier", "auto")]
    SETUPS += [Setup("auto"), Setup("auto", churn=True)]
# Not on a GPU, where the cases that fill the device would pin as much of the host.
SIMULATED_SETUPS = [*SETUPS, Setup("arena", swap="auto")]


@dataclass
class Case:
    name: str
    needs: set[str]
    settings: dict[str, str] = field(default_factory=dict)

    def applies_to(self, setup):
        if "arena" in self.needs and setup.pool != "arena":
            return False
        if "ipc" in self.needs and setup.swap != "off":
            return False
        if "auto" in self.needs and setup != Setup("auto"):
            return False
        if "plan" in self.needs and setup.plan == "off":
            return False
        changed = CHANGED_ON_PURPOSE.get(setup.pool, set()) | CHANGED_ON_PURPOSE.get(
            setup.free, set()
        )
        if setup.swap != "off":
            changed |= CHANGED_ON_PURPOSE["swap"]
        if setup.pools and self.name in changed | STILL_OBSERVABLE:
            return False
        return (setup.pool or "shim" not in self.needs) and (
            setup.pools or "pool" not in self.needs
        )


def list_cases():
    cases = []
    for line in run([PROGRAM], shim=False).stdout.splitlines():
        name, *words = line.split()
        settings = dict(word.split("=") for word in words if "=" in word)
        cases.append(Case(name, {word for word in words if "=" not in word}, settings))
    return [case for case in cases if "helper" not in case.needs]


def check_trace(path):
    """Every block ends once, after it began, and no two have one address at a time."""
    blocks = {}
    for event in read_events(path, "acquire", "release", "alloc", "free"):
        if not event.get("addr"):
            continue  # the bytes that the driver reserves for its own pools
        key = (event["ev"] in ("alloc", "free"), event["mem"], event["addr"])
        if event["ev"] in ("acquire", "alloc"):
            assert key not in blocks, f"{event} is at the address of a block that has not ended"
            blocks[key] = event["size"]
        else:
            assert blocks.pop(key, None) == event["size"], f"{event} ends no such block"


def run_cases(cases, setup, folder, **settings):
    """Runs those of `cases` that apply in one process, in a new `folder`."""
    cases = [case for case in cases if case.applies_to(setup)]
    assert cases, f"no case applies to {setup}"
    settings = setup.settings | {"MEMPOOL_LOG": "quiet"} | settings
    for case in cases:
        settings |= case.settings
    folder.mkdir(parents=True)
    command = [PROGRAM, *(case.name for case in cases)]
    done = run(command, cwd=folder, shim=bool(setup.pool), status=None, timeout=100, **settings)
    names = {case.name for case in cases}
    lines = done.stdout.splitlines()
    report = [line for line in lines[:-1] if line not in names] + lines[-1:] + [done.stderr]
    assert done.returncode == 0, f"{setup}: status {done.returncode}\n" + "\n".join(report)
    assert names <= set(lines), f"{setup}: the program ended before {names - set(lines)}"

    traces = list(folder.rglob("*.jsonl"))
    assert bool(traces) == bool(setup.pool) or "untraced" in cases[0].needs
    for trace in traces:
        check_trace(trace)


def sharing_a_process(cases, *, whole_device):
    return [
        case
        for case in cases
        if not case.needs & {"simulated", "own-process"}
        and ("whole-device" in case.needs) == whole_device
    ]
