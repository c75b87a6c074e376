"""A user with an empty home folder, and a mock hub for them to pull from."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

from paths import HERON

from .mock_hub import PATIENCE, REPO

WEIGHTS = random.Random(1).randbytes(300_000)
GGUF = "model-Q4_K_M.gguf"
FOLDER = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b'{"top_k": 20}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"",
    "chat_template.jinja": b"{{ messages }}",
    "modules.json": b"[]",
    "1_Pooling/config.json": b'{"pooling_mode": "mean"}',
    "model.safetensors": WEIGHTS,
}
SHARDS = {"model-00001-of-00002.safetensors": WEIGHTS[:1000], "model-00002-of-00002.safetensors": WEIGHTS[1000:]}
SHARDED_FOLDER = {
    **{path: data for path, data in FOLDER.items() if path != "model.safetensors"},
    "model.safetensors.index.json": json.dumps({"weight_map": dict(zip("abc", [*SHARDS] * 2, strict=False))}).encode(),
    **SHARDS,
}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


class User:
    """Runs programs with none of the real user's variables. A keyword sets a variable."""

    def __init__(self, home, hub):
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.repository = self.cache / "models--owner--model"
        self.environment = {"HOME": str(home), "HF_ENDPOINT": hub.url, "PATH": os.environ["PATH"]}

    def options(self, variables):
        environment = self.environment | {name: str(value) for name, value in variables.items()}
        return {"env": environment, "cwd": self.home, "text": True, "stdin": subprocess.DEVNULL}

    def run(self, *arguments, **variables):
        return subprocess.run([HERON, *arguments], capture_output=True, timeout=PATIENCE, **self.options(variables))

    def start_pull(self):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([HERON, "pull", REPO], **pipes, **self.options({}))

    def pull(self, name=REPO, **variables):
        result = self.run("pull", name, **variables)
        assert result.returncode == 0, result.stderr
        return Path(result.stdout.removesuffix("\n"))

    def refusal(self, *arguments, **variables):
        """The error of a command that must fail; with no arguments, of pulling REPO."""
        result = self.run(*(arguments or ("pull", REPO)), **variables)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        message = result.stderr.splitlines()[-1]
        assert message.startswith("heron: "), result.stderr
        return message

    def preload(self, name, *flags):
        """The variables that load a C file of this folder into a program."""
        library = self.home / f"{name}.so"
        source = Path(__file__).with_name(f"{name}.c")
        subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", library], check=True)
        return {"LD_PRELOAD": library, "ASAN_OPTIONS": "verify_asan_link_order=0"}

    def official(self, expression, **variables):
        """The value of `expression`, with huggingface_hub as `hf`."""
        script = f"import huggingface_hub as hf; print({expression})"
        options = self.options({"HF_HUB_DISABLE_TELEMETRY": 1, "HF_HUB_DISABLE_XET": 1} | variables)
        result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=PATIENCE, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()
