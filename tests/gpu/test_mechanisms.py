"""Each mechanism is named, at its line, in the real frameworks; and is gone after its way out."""

import re

import pytest
from harness import mempool, mempool_json
from on_gpu import FRAMEWORKS, python, run_on_gpu

SOURCE = (FRAMEWORKS / "mechanisms.py").read_text().splitlines()
LINES = {
    found[1]: number
    for number, line in enumerate(SOURCE, 1)
    if (found := re.search(r"  # (\w+)$", line))
}


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("mechanism", LINES)
def test_it_is_named_only_where_it_is_at_work(tmp_path, mechanism, fixed):
    run_on_gpu(python("mechanisms.py", mechanism, *["fixed"] * fixed), tmp_path)
    print(mempool("stats", cwd=tmp_path, sim=False).stdout)
    found = mempool_json("stats", cwd=tmp_path, sim=False)["processes"][0]["mechanisms"]
    named = [(each["mechanism"], each["line"]["number"]) for each in found]
    assert named == ([] if fixed else [(mechanism, LINES[mechanism])])
