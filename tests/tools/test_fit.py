"""`fit` gives the largest batch that fits, or says what to record."""

import pytest
from harness import mempool, mempool_json
from traces import GIB, MIB, Trace
from training_job import Job

CONTEXT = 500 * MIB


def job(*batches, segments=False, **options):
    """Without segments, the allocator is one that maps pages, and wastes nothing."""
    made = Job(**options)
    made.event("context", dev=0, addr=1, size=CONTEXT)
    if segments:
        made.free(made.alloc(2 * MIB, owner="torch", framework=True))
    return made.train(*batches)


@pytest.fixture
def save(tmp_path):
    return lambda *jobs: [each.save(tmp_path / f"{i}.jsonl") for i, each in enumerate(jobs)]


def peak_of(path):
    return mempool_json("peak", path)["peaks"][0]["used_bytes"] + CONTEXT


@pytest.mark.parametrize(
    "options",
    [
        dict(),
        dict(weight=100 * MIB),  # the recorded peaks are in the optimizer's step
        dict(sizes=lambda n: (n * n * MIB // 4, n * MIB)),
    ],
    ids=["linear", "peak moves", "square"],
)
@pytest.mark.parametrize("runs", [[(4, 4), (8, 8)], [(8, 8), (4, 4)], [(5, 8, 4, 6)]], ids=str)
def test_the_batch_fits_and_a_little_more_does_not(save, options, runs):
    stated = ",".join(str(max(batches)) for batches in runs)
    paths = save(*(job(*batches, **options) for batches in runs))
    found = mempool_json("fit", "--size", "8G", "--batch", stated, *paths)
    batch = found["batch"]
    fits, more = map(
        peak_of, save(*(job(n, n, **options) for n in (batch, batch * 101 // 100 + 2)))
    )
    assert fits <= 8 * GIB < more
    assert found["predicted"]["total_bytes"] == fits
    assert found["predicted"]["outside_bytes"] == CONTEXT
    assert bool(found["predicted"]["quadratic_bytes"]) == ("sizes" in options)


def test_the_slack_of_pytorchs_segments_is_counted(save):
    """Two tensors of 7 MiB share a segment of 20 MiB, and the rest of it is no use to a third."""
    options = dict(layers=100, weight=512, sizes=lambda n: (n * MIB // 4, 512))
    batches = []
    for segments in (False, True):
        paths = save(*(job(n, n, segments=segments, **options) for n in (8, 16)))
        batches += [mempool_json("fit", "--size", "1400M", "--batch", "8,16", *paths)["batch"]]
    assert batches == [35, 26]  # three tensors of 6.5 MiB do share one


def test_a_reductions_staging_buffer_stops_growing(save):
    class Summing(Job):
        def forward(self, batch):
            sizes = (512, 10 * batch * MIB, 512)
            result, staging, semaphores = (self.make(size, "model.py:30") for size in sizes)
            self.drop(semaphores, staging, result)
            return super().forward(batch)

    paths = save(*(Summing(layers=1).train(n, n) for n in (4, 8)))
    assert mempool_json("fit", "--size", "400M", "--batch", "4,8", *paths)["batch"] > 150


def test_scratch_space_that_only_large_steps_need_does_not_pass_for_a_square(save):
    class Summing(Job):
        def forward(self, batch):
            result = self.make(512, "model.py:30")
            if batch > 4:
                self.drop(*reversed([self.make(size, "model.py:30") for size in (8 * MIB, 512)]))
            self.drop(result, self.make(512, "model.py:30"))
            return super().forward(batch)

    found = mempool_json("fit", "--size", "8G", *save(Summing().train(4, 8, 4)))
    assert found["predicted"]["quadratic_bytes"] == 0
    assert (
        found["batch"] == mempool_json("fit", "--size", "8G", *save(Job().train(4, 8, 4)))["batch"]
    )


def with_shapes(made, shape_of):
    for line in [line for line in made.lines if line["ev"] == "tensor_alloc"]:
        if sizes := shape_of(line["size"]):
            label = made.define("label", dtype="uint8", sizes=sizes)
            if made.lines[-1]["ev"] == "label":  # defined before it is used
                made.lines.insert(1, made.lines.pop())
            line["label"] = label
    return made


@pytest.mark.parametrize("flags", [["--batch", "4,8"], []], ids=["stated", "from shapes"])
def test_the_batch_fits_the_longest_input_of_either_run(save, flags):
    def padded(batch, length):
        row = 2049
        made = job(batch, batch, sizes=lambda n: (n * length * row, n * length * 1024))
        shapes = {
            batch * length * row: [batch, length, row],
            batch * length * 1024: [batch * length, 1024],
        }
        return with_shapes(made, shapes.get)

    found = mempool_json("fit", "--size", "8G", *flags, *save(padded(4, 500), padded(8, 440)))
    assert (found["unit"], found["recorded"]["batch"]) == ("batch", 8)
    fits, more = map(peak_of, save(*(padded(found["batch"] * n // 100, 500) for n in (100, 102))))
    assert fits <= 8 * GIB < more


def with_cupy(batch):
    made = job()
    made.alloc(30 * batch * MIB, "train.py:8", owner="cupy")
    return made.train(batch, batch)


def with_private_pool(*batches):
    made, reserved = job(), 40 * max(batches) * MIB
    made.alloc(reserved, "train.py:8", owner="torch", framework=True)
    for line in made.train(*batches).lines:
        if line["ev"] in ("tensor_alloc", "tensor_free"):
            line["block"] = reserved
    return made


@pytest.mark.parametrize(
    "make, sample_bytes",
    [(with_cupy, 37 * MIB), (lambda n: with_private_pool(n, n), 40 * MIB)],
    ids=["cupy", "graph"],
)
def test_memory_that_grows_beside_the_tensors_is_counted(save, make, sample_bytes):
    paths = save(make(16), make(32))
    batch = mempool_json("fit", "--size", "8G", "--batch", "16,32", *paths)["batch"]
    assert 6.5 * GIB < batch * sample_bytes < 8 * GIB - CONTEXT


def test_a_run_that_stopped_while_accumulating_gradients_is_refused(tmp_path):
    def paths(status):
        for batch in (4, 8):
            made = job()
            made.update = lambda: None
            yield made.train(batch, accumulation=3).save(tmp_path / f"{batch}.jsonl", status)

    assert "two steps" in mempool("fit", "--size", "8G", *paths(130), status=2).stderr
    assert mempool_json("fit", "--size", "8G", *paths(0))["batch"]  # as with plain SGD


def test_the_size_comes_from_shapes_or_else_is_a_percentage(save):
    def shape_of(size):
        return size % (3 * MIB) == 0 and [3, size // MIB // 3, MIB]

    options = dict(sizes=lambda n: (3 * n * MIB, 512))
    (path,) = save(job(10, 20, 15, **options))
    percent = mempool_json("fit", "--size", "8G", path)
    assert percent["unit"] == "percent"
    assert "--batch states it" in mempool("fit", "--size", "8G", path).stdout
    found = mempool_json(
        "fit", "--size", "8G", *save(with_shapes(job(10, 20, 15, **options), shape_of))
    )
    assert (found["unit"], found["tokens"]) == ("length", 3 * found["batch"])
    assert found["batch"] == pytest.approx(percent["batch"] / 5, rel=0.01)


def test_it_fails_if_nothing_fits(save):
    done = mempool("fit", "--size", "550M", "--batch", "4,8", *save(job(4, 4), job(8, 8)), status=1)
    assert done.stdout.startswith("Nothing fits in 550.00 MiB, not even a batch of 1.")


def failed():
    made = job(4, 4)
    made.stop_after = 5
    with pytest.raises(MemoryError):
        made.train(8)
    return made


def one_tensor_varies():
    made = job()
    for size in (1, 2, 3):
        made.drop(made.make(size * MIB, "model.py:9 in Layer.forward"))
        made.backward(made.forward(4))
    return made


def other_program():
    made = job(8, 8)
    for line in made.lines:
        if line.get("name") == "MmBackward0":
            line["name"] = "ConvolutionBackward0"
    return made


@pytest.mark.parametrize(
    "jobs, flags, advice",
    [
        (lambda: [job(4, 4, 4)], [], "record a second run"),
        (lambda: [one_tensor_varies()], [], "record a second run"),
        (lambda: [with_private_pool(16, 32, 16)], [], "CUDA graphs"),
        (lambda: [job(4, 4), job(4, 4)], [], "twice or half the batch"),
        (lambda: [job(4), job(8)], [], "at least two steps"),
        (lambda: [job(4, 4), other_program()], [], "the same program twice"),
        (lambda: [job(4, 4), job(8, 8)], ["--batch", "8,4"], "in the runs' order"),
        (lambda: [job(4, 4), job(8, 8)], ["--batch", "8"], "one whole number for each run"),
        (lambda: [job(4, 4), job(8, 8)], ["--batch", "0,8"], "one whole number for each run"),
        (lambda: [job(4, 4)] * 3, [], "one or two runs"),
        (lambda: [Trace()], [], "none of PyTorch's GPU tensors"),
    ],
)
def test_it_says_what_to_record_where_it_cannot_tell(save, jobs, flags, advice):
    done = mempool("fit", "--size", "8G", *flags, *save(*jobs()), status=2)
    assert advice in done.stderr and not done.stdout


def test_a_run_that_ran_out_of_memory_is_refused(tmp_path):
    path = failed().save(tmp_path / "a.jsonl", status=1)
    assert "record a batch that fits" in mempool("fit", "--size", "8G", path, status=2).stderr
