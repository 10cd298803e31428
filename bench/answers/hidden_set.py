"""Leaks at their hardest to see: small, rare or late ones, whose call stack also makes larger
blocks that come and go. Each such cover is also played alone, as a healthy program."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from itertools import count

from answers.job import KIB, LEAK, MIB, Block, Job

# Each yields once a step.
Cover = Callable[[Job], Iterator[None]]
Leak = Callable[[Job, int], Iterator[None]]


def a_sawtooth(job: Job) -> Iterator[None]:
    period, size = job.dice.randint(10, 60), job.dice.choice([2, 16]) * MIB
    while True:
        garbage = []
        for _ in range(period):
            garbage.append(job.alloc(size, LEAK))
            yield
        job.free(*garbage)


def a_random_sawtooth(job: Job) -> Iterator[None]:
    garbage = []
    while True:
        garbage.append(job.alloc(job.dice.randint(1, 16) * MIB, LEAK))
        if job.dice.random() < 0.05:
            job.free(*garbage)
            garbage.clear()
        yield


def temporaries(job: Job) -> Iterator[None]:
    while True:
        sizes = [job.dice.randint(1, 64) * MIB for _ in range(job.dice.randint(1, 6))]
        job.free(*[job.alloc(size, LEAK) for size in sizes])
        yield


def an_lru_cache(job: Job) -> Iterator[None]:
    cache: OrderedDict[int, Block] = OrderedDict()
    capacity = job.dice.randint(10, 50)
    while True:
        key = job.dice.randrange(4 * capacity)
        cache[key] = cache.pop(key) if key in cache else job.alloc((1 + key % 7) * MIB, LEAK)
        if len(cache) > capacity:
            job.free(cache.popitem(last=False)[1])
        yield


def a_cache_that_fills(job: Job) -> Iterator[None]:
    cache: dict[int, Block] = {}
    keys = job.dice.randint(5, 40)
    while True:
        key = job.dice.randrange(keys)
        if key not in cache:
            cache[key] = job.alloc((key + 1) * MIB, LEAK)
        yield


def a_queue(job: Job) -> Iterator[None]:
    queue: deque[Block] = deque()
    capacity = job.dice.randint(20, 100)
    while True:
        queue.append(job.alloc(job.dice.randint(1, 8) * MIB, LEAK))
        if len(queue) > capacity:
            job.free(queue.popleft())
        yield


def sessions(job: Job) -> Iterator[None]:
    live: list[tuple[float, Block]] = []
    mean_steps = job.dice.choice([5, 20])
    for step in count():
        live.append((step + job.dice.expovariate(1 / mean_steps), job.alloc(4 * MIB, LEAK)))
        job.free(*[block for end, block in live if end <= step])
        live = [session for session in live if session[0] > step]
        yield


def leak_at(job: Job, steps: range | list[int], size: int) -> Iterator[None]:
    for step in count():
        if step in steps:
            job.leak(size)
        yield


def small(job: Job, steps: int) -> Iterator[None]:
    return leak_at(job, range(0, steps, job.dice.randint(2, 10)), 4 * KIB)


def rare(job: Job, steps: int) -> Iterator[None]:
    return leak_at(job, job.dice.sample(range(steps), job.dice.randint(8, 14)), 4 * MIB)


def once_an_epoch(job: Job, steps: int) -> Iterator[None]:
    epoch = steps // job.dice.randint(5, 9)
    return leak_at(job, range(epoch - 1, steps, epoch), 4 * MIB)


def late(job: Job, steps: int) -> Iterator[None]:
    start = int(steps * job.dice.uniform(0.6, 0.9))
    job.leaky_steps = range(job.steps + start, job.steps + steps)
    return leak_at(job, range(start, steps, 3), MIB)


def regrown(job: Job, steps: int) -> Iterator[None]:
    buffer = job.alloc(job.dice.choice([KIB, 512 * MIB]), LEAK)
    period = job.dice.choice([1, 5, 25])
    for step in range(steps):
        if step % period == 0:
            old, buffer = buffer, job.alloc(buffer.size + period * 64 * KIB, LEAK)
            job.free(old)
            job.lose(period * 64 * KIB)
        yield


def shape_of(cover: Cover, leaks: list[Leak]) -> Callable[[Job], None]:
    def program(job: Job) -> None:
        steps = job.dice.randint(300, 600)
        parts = [cover(job), *([job.dice.choice(leaks)(job, steps)] if leaks else [])]
        for _ in job.loop(steps):
            for part in parts:
                next(part)

    program.__name__ = f"{'leaks_beside' if leaks else 'has'}_{cover.__name__}"
    return program


COVERS: list[Cover] = [
    a_sawtooth,
    a_random_sawtooth,
    temporaries,
    an_lru_cache,
    a_cache_that_fills,
    a_queue,
    sessions,
]
LEAKS: list[Leak] = [small, rare, once_an_epoch, late, regrown]
SHAPES = [shape_of(cover, leaks) for leaks in (LEAKS, []) for cover in COVERS]
