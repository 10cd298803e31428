"""`mempool metrics` with the real promtool, node_exporter and Prometheus, on loopback."""

import json
import os
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from harness import MEMPOOL, ROOT, environment, mempool, run
from live_jobs import MIB, PATIENT, STEP, start_fixture, until  # noqa: F401

PROGRAMS = ROOT / os.environ.get("DEPS", ".deps") / "deb/usr/bin"
ODD_NAME = 'a"b\\c\n\udcff 漢.py'
ODD_LABEL = 'a"b\\c?\\xff 漢.py'
ANY_PORT = "--web.listen-address=127.0.0.1:0"


@pytest.fixture
def rules(tmp_path):
    """The manual's own."""
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/live.md").read_text(), re.DOTALL)
    (tmp_path / "rules.yml").write_text(text)
    return tmp_path / "rules.yml"


def promtool(*words, **settings):
    return run([PROGRAMS / "promtool", *words], shim=False, **settings)


@contextmanager
def running(log, *command):
    with log.open("w") as errors:
        process = subprocess.Popen(command, stderr=errors, env=environment(shim=False))
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def address_of(server):
    """Where it listens, from the kernel's table: it was given no port."""

    def ports():
        links = set()
        for fd in Path(f"/proc/{server.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                links.add(os.readlink(fd))
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        return [row[1][-4:] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in links]

    return f"127.0.0.1:{int(until(ports)[0], 16)}"


def query(address, expression):
    url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
            return json.load(reply)["data"]["result"]
    except urllib.error.HTTPError as error:
        assert error.code == 503  # still starting
        return []


def test_promtool_accepts_every_kind_of_process(start):
    jobs = [start(step=STEP + "alloc(4096)"), start(name=ODD_NAME), start(MEMPOOL_TRACE="off")]
    jobs.append(start())
    jobs[-1].stop()

    def with_growth():
        text = mempool("metrics", *[job.pid for job in jobs], *PATIENT).stdout
        return "\nmempool_line_growth_bytes_per_second{" in text and text

    checked = promtool("check", "metrics", input=until(with_growth))
    assert not checked.stdout + checked.stderr


def test_prometheus_gets_the_figures_through_node_exporter(start, tmp_path, rules):
    job = start(name=ODD_NAME)
    writer = [MEMPOOL, "metrics", str(job.pid), "-o", tmp_path / "mempool.prom", "--every", "100ms"]
    exporter = [PROGRAMS / "prometheus-node-exporter", ANY_PORT, "--collector.disable-defaults"]
    exporter += ["--collector.textfile", f"--collector.textfile.directory={tmp_path}"]
    server = [PROGRAMS / "prometheus", ANY_PORT, f"--config.file={tmp_path}/prometheus.yml"]
    server += [f"--storage.tsdb.path={tmp_path}/data"]
    with running(tmp_path / "writer", *writer), running(tmp_path / "exporter", *exporter) as node:
        scrape = {"job_name": "node", "static_configs": [{"targets": [address_of(node)]}]}
        settings = {"global": {"scrape_interval": "2s"}, "scrape_configs": [scrape]}
        (tmp_path / "prometheus.yml").write_text(
            json.dumps(settings | {"rule_files": [str(rules)]})
        )
        with running(tmp_path / "server", *server) as prometheus:
            address = address_of(prometheus)
            (line,) = until(lambda: query(address, f"mempool_line_bytes == {64 * MIB}"))
            assert line["metric"]["line"] == f"{ODD_LABEL}:2 in <module>"
            assert line["metric"]["pid"] == str(job.pid)
            until(lambda: query(address, "node_textfile_scrape_error == 0"))
            job.do("free(weights)")
            until(lambda: query(address, f"mempool_in_use_bytes == {16 * MIB}"))
            until(lambda: query(address, "mempool_floor_bytes and ignoring (of) mempool_up == 1"))


GIB = 1 << 30
SHAPES = {  # the floor in each minute of three hours, and whether that is a leak
    "leak": (lambda minute: GIB + minute * MIB, True),
    "leak in each epoch": (lambda minute: GIB + minute // 20 * 64 * MIB, True),
    "loads, then level": (lambda minute: min(minute, 10) * GIB, False),
    "rises once": (lambda minute: GIB * (min(minute, 2) + (minute > 35)), False),
    "varies with the load": (lambda minute: GIB + minute * 7 % 13 * 100 * MIB, False),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_alert_fires_for_a_leak_only(tmp_path, rules, shape):
    floor, leaks = SHAPES[shape]
    values = " ".join(str(floor(minute)) for minute in range(180))
    inputs = [
        {"series": 'mempool_floor_bytes{pid="1",gpu="g",of="in_use"}', "values": values},
        {"series": 'mempool_up{pid="1",gpu="g"}', "values": "1+0x180"},
    ]
    ever = {
        "expr": 'count(max_over_time(ALERTS{alertstate="firing"}[3h]))',
        "eval_time": "179m",
        "exp_samples": [{"labels": "{}", "value": 1}] * leaks,
    }
    tests = [{"interval": "1m", "input_series": inputs, "promql_expr_test": [ever]}]
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(rules)], "tests": tests}))
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "test.yml").stdout
