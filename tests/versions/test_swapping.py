"""Swapping under each release."""

from versions.test_replaced_allocator import OLDEST, START

SWAP = {"MEMPOOL_SWAP": "auto", "MEMPOOL_LIMIT": "256M"}
SLOW = "swapping will be slow"


def test_swapping_alone_puts_tensors_on_the_arena_or_says_why_not(torch, tmp_path):
    done = torch.call("swapped", "one_tensor", tmp_path, **SWAP)
    replaced = torch.minor >= OLDEST
    assert done.stdout == f"{0 if replaced else 1} segments\n"
    assert (SLOW in done.stderr) != replaced


def test_pytorchs_allocator_can_be_kept(torch, tmp_path):
    kept = SWAP | {"MEMPOOL_REPLACE_TORCH_ALLOCATOR": "off"}
    done = torch.call("swapped", "one_tensor", tmp_path, **kept)
    assert (done.stdout, done.stderr) == ("1 segments\n", "")


def test_an_arena_with_other_blocks_is_not_given_to_tensors(torch, tmp_path):
    torch.needs(OLDEST)
    done = torch.call("swapped", "one_tensor_after_another_library", tmp_path, **SWAP)
    assert done.stdout == "1 segments\n"
    assert "another library allocated first" in done.stderr


def test_another_back_end_goes_on_with_one_line(torch, tmp_path):
    settings = SWAP | {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    (line,) = torch.run(START, tmp_path, **settings).stderr.splitlines()
    assert SLOW in line
