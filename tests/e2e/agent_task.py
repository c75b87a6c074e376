"""agent_task.py TASK: runs a real coding agent against a server, and prints what both reported. These agents run what
the model asks for and call their makers, so this refuses to run outside tests/confined.sh, and shows the agent no files
but its own."""

import json
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

TASK = json.loads(sys.argv[1])
os.environ |= TASK["variables"]  # before the imports below read them

from paths import HERON, ROOT  # noqa: E402
from scripting import ScriptedServer  # noqa: E402
from serving import Server  # noqa: E402

AGENTS, FOLDER = Path(TASK["agents"]), Path(TASK["folder"])
QUIET_CODEX = """check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
otel.metrics_exporter = "none"
"""
QUIET_CLAUDE = [
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
    "DISABLE_TELEMETRY",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_AUTOUPDATER",
]


def codex(settings, home):
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(QUIET_CODEX + settings)
    return [AGENTS / "codex_cli_bin/bin/codex", "exec", "--json", "--skip-git-repo-check", TASK["prompt"]], {}


def claude(settings, home):
    exported = dict(shlex.split(line)[1].split("=", 1) for line in settings.splitlines())
    command = [AGENTS / "claude_agent_sdk/_bundled/claude", "-p", TASK["prompt"], "--output-format", "json"]
    return [*command, *TASK["claude_flags"]], exported | dict.fromkeys(QUIET_CLAUDE, "1")


def start_server():
    """With no replies to script, the model speaks for itself."""
    if TASK["replies"] is None:
        return Server(TASK["model"], *TASK["flags"])
    server = ScriptedServer(FOLDER, TASK["model"], *TASK["flags"])
    for reply in TASK["replies"]:
        server.script(reply)
    return server


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this is not confined"
    home = FOLDER / "home"
    home.mkdir()
    with start_server() as server:
        settings = subprocess.check_output([HERON, "setup", TASK["agent"], "--port", str(server.port)], text=True)
        command, variables = {"codex": codex, "claude": claude}[TASK["agent"]](settings, home)
        done = subprocess.run(
            [ROOT / "tests/confined_files.sh", AGENTS, *command],
            cwd=FOLDER / "work",
            env={"PATH": os.environ["PATH"], "HOME": str(home), **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TASK["seconds"],
        )
    print(json.dumps({"status": done.returncode, "output": done.stdout, "errors": done.stderr, "log": server.log}))


main()
