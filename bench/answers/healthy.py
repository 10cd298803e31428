"""Programs that don't leak, though most look as if they might."""

from collections import OrderedDict, deque
from collections.abc import Callable

from answers.job import KIB, MIB, Block, Job

SHAPES: list[Callable[[Job], None]] = []


def shape(program: Callable[[Job], None]) -> Callable[[Job], None]:
    SHAPES.append(program)
    return program


@shape
def steady(job: Job) -> None:
    output = job.alloc(MIB, 20)
    for _ in job.loop():
        old, output = output, job.alloc(job.dice.randint(1, 99) * MIB, 20)
        job.free(old)


@shape
def loads_layer_by_layer(job: Job) -> None:
    for _ in range(job.dice.randint(20, 200)):
        job.alloc(job.dice.choice([1, 4, 16]) * MIB, 20)
    steady_loop(job)


@shape
def loads_through_a_staging_buffer(job: Job) -> None:
    for _ in range(job.dice.randint(20, 80)):
        staging = job.alloc(32 * MIB, 20)
        job.alloc(16 * MIB, 21)
        job.free(staging)
    steady_loop(job)


@shape
def sawtooth(job: Job) -> None:
    garbage, period = [], job.dice.randint(10, 150)
    for step in job.loop():
        garbage.append(job.alloc(2 * MIB, 20))
        if step % period == period - 1:
            job.free(*garbage)
            garbage.clear()


@shape
def lru_cache(job: Job) -> None:
    cache: OrderedDict[int, Block] = OrderedDict()
    for _ in job.loop():
        key = job.dice.randrange(500)
        cache[key] = cache.pop(key) if key in cache else job.alloc((1 + key % 7) * MIB, 20)
        if len(cache) > 40:
            job.free(cache.popitem(last=False)[1])


@shape
def garbage_collected_at_random(job: Job) -> None:
    garbage = []
    for _ in job.loop():
        garbage.append(job.alloc(MIB, 20))
        if job.dice.random() < 0.05:
            job.free(*garbage)
            garbage.clear()


@shape
def entry_for_each_shape(job: Job) -> None:
    cache: dict[int, Block] = {}
    shapes = job.dice.randint(3, 40)
    for _ in job.loop():
        key = job.dice.randrange(shapes)
        cache[key] = cache.get(key) or job.alloc((key + 1) * MIB, 20)


@shape
def workspace_for_the_largest_input(job: Job) -> None:
    workspace = job.alloc(KIB, 20)
    for _ in job.loop():
        if (size := job.dice.lognormvariate(14, 1)) > workspace.size:
            job.free(workspace)
            workspace = job.alloc(size, 20)


@shape
def replay_buffer_that_fills_late(job: Job) -> None:
    buffer: deque[Block] = deque()
    capacity = job.dice.randint(100, 220)
    for _ in job.loop(300):
        buffer.append(job.alloc(job.dice.randint(1, 8) * MIB, 20))
        if len(buffer) > capacity:
            job.free(buffer.popleft())


@shape
def sessions(job: Job) -> None:
    live: list[tuple[float, Block]] = []
    for step in job.loop():
        if job.dice.random() < 0.5:
            live.append((step + job.dice.expovariate(1 / 40), job.alloc(2 * MIB, 20)))
        job.free(*[block for end, block in live if end <= step])
        live = [session for session in live if session[0] > step]


@shape
def cache_that_fills_and_stops(job: Job) -> None:
    entries = job.dice.randint(5, 140)
    for step in job.loop(300):
        if step < entries:
            job.alloc(MIB, 20)


@shape
def cache_of_popular_keys(job: Job) -> None:
    cache: dict[int, Block] = {}
    weights = [1 / rank for rank in range(1, 21)]
    for _ in job.loop(600):
        (key,) = job.dice.choices(range(20), weights)
        cache[key] = cache.get(key) or job.alloc(MIB, 20)


@shape
def second_model_halfway(job: Job) -> None:
    for step in job.loop(300):
        for _ in range(60 if step == 150 else 0):
            job.alloc(8 * MIB, 20)


@shape
def copies_its_weights_at_the_end(job: Job) -> None:
    steady_loop(job)
    job.free(*[job.alloc(8 * MIB, 20) for _ in range(50)])


@shape
def keeps_the_best_so_far(job: Job) -> None:
    best = 0.0
    kept: list[Block] = []
    for step in job.loop():
        if (score := step / 300 + job.dice.random()) > best:
            old, best, kept = kept, score, [job.alloc(4 * MIB, 20) for _ in range(12)]
            job.free(*old)


@shape
def framework_cache_for_the_largest_batch(job: Job) -> None:
    largest = 0
    for _ in job.loop():
        if (size := job.dice.randint(1, 400) * MIB) > largest:
            largest = job.alloc(size, 20, level="segment").size
        job.free(job.alloc(size, 20, level="tensor"))


@shape
def loads_kernels_lazily(job: Job) -> None:
    for step in job.loop():
        if job.dice.random() < 0.9**step:
            job.code(2 * MIB, 20 + job.dice.randrange(3))


@shape
def buffer_that_doubles_up_to_a_bound(job: Job) -> None:
    buffer = job.alloc(MIB, 20)
    for step in job.loop():
        if min(step, 30) * MIB >= buffer.size:
            old, buffer = buffer, job.alloc(2 * buffer.size, 20)
            job.free(old)


def steady_loop(job: Job) -> None:
    for _ in job.loop():
        pass
