"""Codex and Claude Code, unmodified and set up by `heron setup`, do a task whose model output is scripted."""

import itertools
import json
import os
import re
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


def run_task(agent, model, folder, replies):
    """Returns the agent's output, having checked by the server's log that each turn went well and read little."""
    (folder / "work").mkdir()
    (folder / "work/note.txt").write_text("blue owl\n")
    variables = {"HERON_BUILD": str(BUILD), "HERON_SYSTEM_ROOT": os.environ["HERON_SYSTEM_ROOT"]}
    task = {"agent": agent, "agents": AGENTS, "model": model, "folder": folder, "variables": variables}
    task |= {"prompt": "What does the note say?", "replies": replies}
    command = [
        ROOT / "tests/confined.sh",
        sys.executable,
        ROOT / "tests/e2e/agent_task.py",
        json.dumps(task, default=str),
    ]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)
    if done.returncode == 125:
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    log = "".join(report["log"])
    print(log, report["output"], report["errors"])
    assert report["status"] == 0
    assert set(re.findall(r"/v1/(?:responses|messages)\S* (\d+)", log)) == {"200"}
    turns = [tuple(map(int, found)) for found in re.findall(r"(\d+) prompt tokens \((\d+) cached\).* (\d+) reply", log)]
    assert len(turns) == len(replies)
    return report["output"], turns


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
    items = [event["item"] for event in map(json.loads, output.splitlines()) if event["type"] == "item.completed"]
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
