"""What `cmake --install` puts beside the program: the compatible names, the man page, completions and the unit."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pexpect
import pytest
from paths import BUILD, ROOT

NAMES = ["crane-serve", "gdn_bench", "llama-bench", "llama-cli", "llama-quantize", "llama-server", "topk_bench"]


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that was staged as a packager does, and then moved."""
    folder = tmp_path_factory.mktemp("install")
    output("cmake", "--install", BUILD, "--prefix", "/nowhere", env=os.environ | {"DESTDIR": str(folder)})
    return (folder / "nowhere").rename(folder / "moved here")


@pytest.fixture(scope="module")
def helps(prefix):
    """Each command's help. The commands are named here, so that one which the scripts overlook is noticed."""
    commands = [
        "run",
        "serve",
        "setup",
        "pull",
        "info",
        "quantize",
        "perplexity",
        "bench",
        "bench gdn",
        "bench topk",
        "doctor",
    ]
    return {command: output(prefix / "bin/heron", *command.split(), "--help") for command in commands}


def flags_in(help_text):
    options = help_text.partition("\nOptions:\n")[2].partition("\n\n")[0]
    rows = [line for line in options.splitlines() if line.startswith("  -")]
    return {spelling.split()[0] for row in rows for spelling in re.split(r", (?=-)", row.strip().split("  ")[0])}


def test_the_installed_program_answers_outside_the_checkout(prefix, mini_gguf, tmp_path):
    settings = ["--cpu", "--temp", "0", "--chat-template-kwargs", '{"enable_thinking": false}']
    reply = output(prefix / "bin/heron", "run", mini_gguf, "Hello", *settings, env={}, cwd=tmp_path, input="")
    assert reply.strip() == "Hello! How can I help?"


def test_the_compatible_names_are_relative_links_off_the_path(prefix):
    assert [path.name for path in (prefix / "bin").iterdir()] == ["heron"]
    links = sorted((prefix / "libexec/heron").iterdir())
    assert [link.name for link in links] == NAMES
    for link in links:
        assert link.readlink() == Path("../../bin/heron")
        assert link.name in output(link, "--help", env={})


@needs("mandoc")
def test_the_man_page_says_all_that_the_help_does(prefix, helps):
    page = prefix / "share/man/man1/heron.1"
    complaints = subprocess.run(["mandoc", "-T", "lint", "-W", "warning", page], capture_output=True, text=True).stdout
    assert [line for line in complaints.splitlines() if "missing date" not in line] == []
    text = re.sub(".\b", "", output("mandoc", "-T", "utf8", "-O", "width=1000", page))
    sections = dict(re.findall(r"^HERON ([A-Z ]+)\n((?: .*\n|\n)*)", text, re.M))
    assert sorted(sections) == sorted(command.upper() for command in helps)
    for command, help_text in helps.items():
        words = re.sub(r"^(Options|Examples|Environment):$", r"\1", help_text, flags=re.M).split()
        assert sections[command.upper()].split() == words


def test_the_man_page_sets_flags_apart_from_their_help(prefix, helps):
    terms = re.findall(r"^\.TP\n\\fB\\&(.*)\\fR$", (prefix / "share/man/man1/heron.1").read_text(), re.M)
    terms = [term.replace("\\-", "-") for term in terms]
    assert len(terms) == sum(help_text.partition("\nOptions:\n")[2].count("\n  -") + 1 for help_text in helps.values())
    assert {"--cpu", "-sys, --system-prompt TEXT", "--chat-template-kwargs JSON"} <= set(terms)
    assert all(re.fullmatch(r"(-\S+, )*-\S+( \S+)?", term) for term in terms)


def bash_offers(prefix, line, **options):
    words = shlex.join(line.split(" "))
    script = (
        f'. "$0"; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _heron heron "${{COMP_WORDS[-1]}}"'
    )
    file = prefix / "share/bash-completion/completions/heron"
    return set(output("bash", "-c", script + '; echo "${COMPREPLY[@]}"', file, **options).split())


def fish_offers(prefix, line, **options):
    file = prefix / "share/fish/vendor_completions.d/heron.fish"
    listing = output("fish", "--no-config", "-c", "source $argv[1]; complete -C $argv[2]", file, line, **options)
    return {row.split("\t")[0] for row in listing.splitlines()}


def zsh_offers(prefix, line, **options):
    """zsh completes only in its line editor, so this presses the key that inserts every match."""
    shell = pexpect.spawn("zsh -f", encoding="utf-8", dimensions=(24, 5000), timeout=120, **options)
    shell.sendline(
        f"fpath=('{prefix}/share/zsh/site-functions' $fpath); autoload compinit; compinit -u; "
        "zle -C all complete-word _generic; zstyle ':completion:all:*' completer _all_matches _complete; "
        "zstyle ':completion:all:*' insert true; bindkey -e '^T' all; "
        "show() { print -r -- $'\\n'BEGIN $BUFFER END; }; zle -N show; bindkey '^Y' show; echo REA''DY"
    )
    shell.expect(r"READY[\s\S]*\x1b\[\?2004h")  # the line editor has the terminal again
    shell.send(line + "\x14\x19")
    shell.expect("BEGIN (.*) END")
    offers = set(shell.match[1].split()[line.count(" ") :])
    shell.close()
    return offers


@pytest.mark.parametrize(
    "offers",
    [bash_offers, pytest.param(zsh_offers, marks=needs("zsh")), pytest.param(fish_offers, marks=needs("fish"))],
)
def test_completion_offers_the_commands_and_their_flags(prefix, helps, offers, tmp_path):
    (tmp_path / "work").mkdir()
    options = {"env": {"PATH": f"{prefix}/bin:{os.defpath}", "HOME": str(tmp_path), "TERM": "xterm"}}
    options["cwd"] = tmp_path / "work"
    assert offers(prefix, "heron ", **options) == {command.split()[0] for command in helps} | {"--help", "--version"}
    assert offers(prefix, "heron bench ", **options) == {"gdn", "topk"}
    assert offers(prefix, "heron serve model.gguf --api", **options) == {"--api-key", "--api-key-file"}
    for command in ["serve", "quantize", "bench", "bench gdn"]:
        assert offers(prefix, f"heron {command} -", **options) == flags_in(helps[command])
    (tmp_path / "work/tiny.gguf").touch()
    assert offers(prefix, "heron bench t", **options) != {"topk"}  # which would hide the file


def test_the_units_command_line_serves(prefix, mini_gguf, tmp_path):
    """As systemd expands it: ${NAME} is one word, and $NAME is split."""
    unit = (prefix / "lib/systemd/system/heron.service").read_text()
    model = tmp_path / "my model.gguf"
    model.symlink_to(mini_gguf)
    words = {"${MODEL}": [model], "$EXTRA_ARGS": ["--cpu", "--port", "0"]}
    command = [part for word in re.search("^ExecStart=(.*)", unit, re.M)[1].split() for part in words.get(word, [word])]
    with subprocess.Popen(command, env={"PATH": str(prefix / "bin")}, stderr=subprocess.PIPE, text=True) as server:
        listening = any("listening on" in line for line in server.stderr)
        server.terminate()
        server.communicate()
    assert listening and server.returncode == 0  # or systemd would count a stop as a failure


@needs("systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    unit = shutil.copy(ROOT / "packaging/heron.service", tmp_path)
    result = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)
    assert [line for line in result.stderr.splitlines() if "heron" in line] == []
    assert result.returncode == 0, result.stderr
