"""The folder-order check, and the set-up script against a stand-in for apt."""

import shutil
import subprocess
import sys

import pytest
from paths import ROOT

# Knows the packages named in $OFFERED, and "installs" one by creating a file of its name.
FAKE_APT = """
echo "$*" >>calls
for word; do
    [[ $word != lib* ]] || [[ " $OFFERED " == *" $word "* ]] || exit 100
    [[ $word != lib* || $1 == --simulate ]] || : >"$word"
done
"""
FAKE_PKG_CONFIG = """
case $2 in
libcurl) [[ -e libcurl4-gnutls-dev ]] ;;
libedit) [[ -e libedit-dev ]] ;;
esac
"""


@pytest.mark.parametrize(
    ("path", "text", "complaint"),
    [
        ("cli/a.c", '#include "base/low.h"\n#include "high.h"\n#include <stdio.h>', ""),
        ("base/a.c", '\n#include "cli/high.h"', "a.c:2: base may not include cli/high.h"),
        ("text/deep/a.inc", ' #  include "../../cli/high.h"', "text may not include"),
        ("base/a.h", "#include <cli/high.h>", "base may not include"),
        ("new/a.c", "", "'new' has no place"),
        ("cli/a.c", 'f("a heron", "egrets"); // "egret", EGRET', ""),
        ("cli/a.c", '\nif (is("egret"))', 'a.c:2: "egret" names a model family outside'),
        ("cli/a.c", 'f("egret_text")', '"egret_text" names a model family'),
        ("cli/a.c", 'f("egret.block_count")', '"egret.block_count" names a model family'),
        ("cli/a.h", "family == &EGRET", "EGRET names a model family"),
        ("cli/compat/a.c", 'f("egret")', ""),
        ("text/full/one_more.h", "", "holds 41 files; the limit is 40"),
    ],
)
def test_folder_layout(tmp_path, path, text, complaint):
    files = {"base/low.h": "", "cli/high.h": "", path: text} | {f"text/full/{number}.h": "" for number in range(40)}
    files["model/families/egret.c"] = 'const Family EGRET = {"egret", {"egret_vision", "egret_text"}, .read = read};'
    for name, contents in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(contents)
    command = [sys.executable, ROOT / "scripts/check_layers.py", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == bool(complaint)
    assert complaint in result.stderr


@pytest.fixture
def run_setup(tmp_path):
    """Runs the script on a pretend machine that lacks libcurl and libedit, and then shows what is left of its input."""
    for name in ("bash", "cat", "env", "mktemp", "rm"):
        (tmp_path / name).symlink_to(shutil.which(name))
    fakes = {"apt-get": FAKE_APT + "cat", "pkg-config": FAKE_PKG_CONFIG, "sudo": '"$@"', "cc": "cat", "cmake": ""}
    for name, body in (fakes | {"make": ""}).items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(offered):
        environment = {"PATH": str(tmp_path), "OFFERED": offered, "SSL_CERT_FILE": __file__, "GPU_TARGETS": "none"}
        command = ["bash", "-c", '"$0" && cat', ROOT / "scripts/setup.sh"]
        return subprocess.run(command, env=environment, cwd=tmp_path, input="a prompt", capture_output=True, text=True)

    return run


def test_setup_installs_only_what_is_missing(run_setup, tmp_path):
    result = run_setup("libcurl4-gnutls-dev libedit-dev libjson-c-dev")
    assert (result.returncode, result.stdout) == (0, "a prompt"), result.stderr
    assert sorted(path.name for path in tmp_path.glob("lib*")) == ["libcurl4-gnutls-dev", "libedit-dev"]
    (tmp_path / "calls").unlink()
    result = run_setup("")
    assert (result.returncode, result.stderr) == (0, "")
    assert not (tmp_path / "calls").exists()


def test_setup_names_what_cannot_be_had(run_setup):
    result = run_setup("libcurl4-gnutls-dev")
    assert result.returncode == 1
    report = result.stderr.partition("could not be installed")[2]
    assert "libedit-dev" in report
    assert "libcurl" not in report


def test_setup_without_apt(run_setup, tmp_path):
    (tmp_path / "apt-get").unlink()
    result = run_setup("")
    assert result.returncode == 1
    assert all(words in result.stderr for words in ("libedit", "libcurl", "no apt here"))
