"""heron through links with other programs' names."""

import os
import subprocess

from paths import HERON
from serving import PATIENCE


class Links:
    def __init__(self, folder):
        self.folder = folder

    def __getitem__(self, name):
        if not (self.folder / name).exists():
            (self.folder / name).symlink_to(HERON)
        return self.folder / name

    def run(self, name, *arguments, stdin="", **variables):
        command = [self[name], *map(str, arguments)]
        options = {"capture_output": True, "encoding": "utf-8", "errors": "surrogateescape", "timeout": PATIENCE}
        return subprocess.run(command, input=stdin, env=environment(**variables), **options)

    def output(self, name, *arguments, **options):
        result = self.run(name, *arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def refusal(self, name, *arguments, **options):
        """The last line of a run that must fail, after the program's name."""
        result = self.run(name, *arguments, **options)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        program, _, message = result.stderr.splitlines()[-1].partition(": ")
        assert program == name
        return message


def environment(**variables):
    return os.environ | {name: str(value) for name, value in variables.items()}
