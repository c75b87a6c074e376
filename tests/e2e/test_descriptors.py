"""Commands whose standard descriptors are closed, as some service managers leave them, or cannot be written."""

import subprocess

import pytest
from paths import HERON, TINY

MODEL = TINY / "qwen3" / "model"
WRITERS = {
    "quantize": ("quantize", MODEL, "out", "Q8_0"),
    "perplexity": ("perplexity", MODEL, "-f", "../text", "-c", "16", "-t", "1", "--kl-divergence-base", "out"),
}


def heron(folder, redirections, *arguments):
    command = ["sh", "-c", f'exec "$@" {redirections}', "sh", HERON, *arguments]
    return subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)


@pytest.mark.parametrize("closed", ["<&- >&- 2>&-", ">&- 2>&-", "2>&-"])
@pytest.mark.parametrize("command", WRITERS)
def test_what_is_printed_never_lands_in_a_file(tmp_path, command, closed):
    (tmp_path / "text").write_text("The quick brown fox jumps over the lazy dog. " * 3)
    for name, redirections in {"open": "", "closed": closed}.items():
        (tmp_path / name).mkdir()
        assert heron(tmp_path / name, redirections, *WRITERS[command]).returncode == 0
    assert (tmp_path / "closed/out").read_bytes() == (tmp_path / "open/out").read_bytes()


def test_an_answer_never_lands_in_the_log(tmp_path):
    result = heron(tmp_path, ">&-", "run", MODEL, "Hello", "-n", "4", "--temp", "0", "--log-file", "log")
    assert (result.returncode, result.stderr) == (1, "heron: cannot write the reply: Bad file descriptor\n")
    assert (tmp_path / "log").read_text() == result.stderr


@pytest.mark.parametrize("arguments", [("info", MODEL), ("--version",)], ids=["info", "version"])
def test_a_report_that_is_lost_is_a_failure(tmp_path, arguments):
    result = heron(tmp_path, ">/dev/full", *arguments)
    assert (result.returncode, result.stderr) == (
        1,
        "heron: cannot write to standard output: No space left on device\n",
    )
