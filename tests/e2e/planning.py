"""The memory plan, as `heron info` prints it."""

import re
import subprocess

from paths import HERON


def plan_of(*arguments):
    result = subprocess.run([HERON, "info", *arguments], capture_output=True, text=True)
    assert result.returncode == ("It does not fit" in result.stdout), result.stderr
    text = result.stdout.split("\n\n")[1]
    return {line[:14].strip(): line[14:] for line in text.splitlines()[1:]} or text


def mebibytes(text):
    number, unit = re.match(r"([\d.]+) ([MG])iB", text).groups()
    return float(number) * (1024 if unit == "G" else 1)


def least_memory(model, *flags):
    """In MiB, rounded up."""
    return int(mebibytes(re.search(r"needs (.*?),", plan_of(model, *flags, "--memory", "1"))[1])) + 1
