"""The command's frame, and the help, man page, completion and docs made from its tables."""

import re
import subprocess

import pytest
from harness import MEMPOOL, ROOT, mempool, run


def commands():
    listing = mempool("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return re.findall(r"^  (\S+)", listing, re.MULTILINE)


def flags_of(command):
    return re.findall(r"^  (?:-., )?(--\S+)", mempool(command, "--help").stdout, re.MULTILINE)


def complete(*words):
    script = """source <("$0" manual --format bash)
        COMP_WORDS=(mempool "$@"); COMP_CWORD=$#; _mempool; printf '%s\\n' "${COMPREPLY[@]}" """
    return run(["bash", "-uc", script, MEMPOOL, *words], shim=False).stdout.split()


def test_version_is_the_makefiles():
    version = re.search(r"^VERSION := (\S+)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1]
    assert mempool("--version").stdout == f"mempool {version}\n"


def test_every_command_has_help_that_fits_100_columns():
    assert {"run", "stats", "peak", "path", "doctor"} <= set(commands())
    for command in commands():
        text = mempool(command, "--help").stdout
        assert text.startswith(f"Usage: mempool {command} ")
        assert max(map(len, text.splitlines())) <= 100
        assert mempool("help", command).stdout == text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no command given"),
        (["stast"], "did you mean stats?"),
        (["python", "train.py"], "try `mempool run python`"),
        (["--json", "stats"], "--json must follow a command"),
        (["stats", "--jsno"], "--jsno is not a flag of `mempool stats`"),
        (["stats", "-z"], "-z is not a flag"),
        (["stats", "--top"], "--top needs a value"),
        (["stats", "--top", "many"], "--top=many is not a whole number"),
        (["stats", "--json=yes"], "--json takes no value"),
        (["peak", "--at", "noon"], "use auto, peak, failure, now, end or a time"),
        (["path", "extra"], "takes no argument"),
    ],
)
def test_bad_use_gets_one_line_and_status_2(arguments, message):
    done = mempool(*arguments, status=2)
    assert done.stdout == ""
    assert done.stderr.startswith("mempool: ") and done.stderr.count("\n") == 1
    assert message in done.stderr


def test_output_that_cannot_be_written_is_an_error():
    with open("/dev/full", "w") as full:
        done = subprocess.run([MEMPOOL, "--help"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert "can't write the output" in done.stderr


def test_man_page_renders_cleanly_and_has_every_flag():
    page = mempool("manual").stdout
    done = run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=999n"], input=page, shim=False)
    assert done.stderr == ""
    assert "MEMPOOL_POOL=auto" in done.stdout
    for command in commands():
        section = done.stdout.split(f"   mempool {command} [FLAGS]")[1].split("\n   mempool ")[0]
        assert all(flag in section for flag in flags_of(command) if flag != "--help")


def test_completion_offers_commands_flags_and_choices():
    assert complete("sta") == ["stats"]
    assert complete("peak", "--") == flags_of("peak")
    assert complete("run", "--pool", "r") == ["round"]
    assert complete("export", "-f", "p") == ["perfetto"]
    assert complete("run", "--pool", "=", "n") == ["naive"]
    assert complete("run", "--limit", "8G", "--hos") == ["--host", "--host-min"]
    assert "printf" in complete("run", "--host", "print")


def test_completion_leaves_files_and_the_programs_flags_to_bash():
    assert complete("stats", "") == []
    assert complete("run", "python", "--") == []


def test_options_page_is_current():
    table = mempool("manual", "--format", "options").stdout
    assert f"-->\n{table}\n" in (ROOT / "docs/options.md").read_text(), "run `make options-doc`"


def test_commands_page_names_every_command():
    page = (ROOT / "docs/commands.md").read_text()
    assert [command for command in commands() if f"| `{command}" not in page] == []
