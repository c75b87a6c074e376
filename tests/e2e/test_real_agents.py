"""Codex and Claude Code, unmodified and set up by `heron setup`, do a task: with the model's output scripted, and with
the real model that HERON_AGENT_MODEL names, if it names one."""

import itertools
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from paths import BUILD, ROOT
from scripting import END, tagged

pytestmark = pytest.mark.agents
AGENTS = Path(os.environ.get("HERON_AGENTS", ROOT / "build-agents"))


def turn(thought, *said):
    return f"{thought}\n</think>\n\n" + "\n".join(said) + END


def confined(*command, **options):
    done = subprocess.run(
        [ROOT / "tests/confined.sh", *command], stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    if done.returncode == 125:
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_task(agent, model, folder, replies, **more):
    """Returns the agent's output and each turn's tokens, having checked by the server's log that all went well."""
    (folder / "work").mkdir()
    (folder / "work/note.txt").write_text("blue owl\n")
    variables = {"HERON_BUILD": str(BUILD), "HERON_SYSTEM_ROOT": os.environ["HERON_SYSTEM_ROOT"]}
    task = {"agent": agent, "agents": AGENTS, "model": model, "folder": folder, "variables": variables}
    task |= {"prompt": "What does the note say?", "replies": replies, "seconds": 600}
    task |= {"claude_flags": ["--permission-mode", "acceptEdits"]}
    task |= {"flags": ["-c", "131072", "-t", "2", "--spec-type", "none"], **more}
    command = sys.executable, ROOT / "tests/e2e/agent_task.py", json.dumps(task, default=str)
    report = json.loads(confined(*command, timeout=task["seconds"] + 300))
    log = "".join(report["log"])
    print(log, report["output"], report["errors"])
    assert report["status"] == 0
    assert set(re.findall(r"/v1/(?:responses|messages)\S* (\d+)", log)) == {"200"}
    turns = [tuple(map(int, found)) for found in re.findall(r"(\d+) prompt tokens \((\d+) cached\).* (\d+) reply", log)]
    assert replies is None or len(turns) == len(replies)
    return report["output"], turns


def test_an_agent_sees_only_its_own_files(tmp_path):
    for name in "work", "programs", "private":
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").touch()
    probe = 'for path; do test -e "$path/file" && echo "sees $path"; touch "$path/new" && echo "writes $path"; done; :'
    command = ROOT / "tests/confined_files.sh", tmp_path / "programs", "sh", "-c", probe, "sh"
    found = confined(*command, ".", "../programs", "../private", "/usr", cwd=tmp_path / "work")
    assert found.splitlines() == ["sees .", "writes .", "sees ../programs"]


def completed_items(output):
    return [event["item"] for event in map(json.loads, output.splitlines()) if event["type"] == "item.completed"]


def test_codex(mini_gguf, tmp_path):
    replies = [
        turn("List it.", "I will look.\n", tagged("exec_command", cmd="ls", yield_time_ms=5000)),
        turn(
            "Two at once.", tagged("exec_command", cmd="cat note.txt"), tagged("exec_command", cmd="wc -c < note.txt")
        ),
        turn("Once more.", tagged("exec_command", cmd="ls && cat note.txt")),
        turn("Done.", "It says: blue owl"),
    ]
    output, turns = run_task("codex", mini_gguf, tmp_path, replies)
    items = completed_items(output)
    printed = [item["aggregated_output"] for item in items if item["type"] == "command_execution"]
    assert sorted(printed) == ["9\n", "blue owl\n", "note.txt\n", "note.txt\nblue owl\n"]
    assert items[-1]["text"] == "It says: blue owl"
    for (prompt, _, reply), (_, cached, _) in itertools.pairwise(turns):
        assert cached >= prompt + reply - 1  # all but the end of the turn, which never went through the model


def test_claude_code(mini_gguf, tmp_path):
    note, copy = (str(tmp_path / "work" / name) for name in ("note.txt", "copy.txt"))
    replies = [
        turn("List it.", "I will look.\n", tagged("Bash", command="ls")),
        turn("Two at once.", tagged("Read", file_path=note), tagged("Bash", command="cat note.txt")),
        turn("Find a tool.", tagged("ToolSearch", query="select:NotebookEdit", max_results=1)),
        turn("Copy it.", tagged("Write", file_path=copy, content='\tblue <owl> && "é"\n\n')),
        turn("Done.", "It says: blue owl"),
    ]
    output, turns = run_task("claude", mini_gguf, tmp_path, replies)
    result = json.loads(output)
    assert (result["result"], result["permission_denials"]) == ("It says: blue owl", [])
    assert Path(copy).read_text() == '\tblue <owl> && "é"\n\n'
    for (prompt, _, _), (_, cached, _) in itertools.pairwise(turns):
        assert cached >= prompt  # it may rewrite a call, which is then read again


@pytest.mark.parametrize("agent", ["codex", "claude"])
def test_a_real_model_answers_from_a_file(agent, tmp_path):
    """With each agent's default permissions, under which it may only read."""
    if "HERON_AGENT_MODEL" not in os.environ:
        pytest.skip("HERON_AGENT_MODEL names no model")
    model, *flags = shlex.split(os.environ["HERON_AGENT_MODEL"])
    tool = {"codex": "exec_command", "claude": "Bash"}[agent]  # a small model that is not told makes an answer up
    task = {"prompt": f"What does note.txt say? Call the {tool} function to run: cat note.txt", "seconds": 3600}
    task |= {"flags": ["-c", "49152", "-np", "1", "--seed", "1", *flags]}
    # A small model also loses its way among all of Claude Code's tools and skills.
    task["claude_flags"] = ["--permission-mode", "default", "--tools", "Bash,Read", "--disable-slash-commands"]
    output, turns = run_task(agent, Path(model).resolve(), tmp_path, None, **task)
    answer = completed_items(output)[-1]["text"] if agent == "codex" else json.loads(output)["result"]
    assert "blue owl" in answer.lower()
    for (prompt, _, _), (_, cached, _) in itertools.pairwise(turns):
        assert cached >= prompt
