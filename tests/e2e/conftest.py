import json
import os
import subprocess
from pathlib import Path

import pytest
from gpu import without_gpu
from huggingface_hub import snapshot_download
from links import Links
from model_files import GgufCopy, Value
from paths import BUILD, HERON, MINI, MINI_FOLDER, SMOLLM, real_templates

os.environ["HERON_SYSTEM_ROOT"] = without_gpu()["HERON_SYSTEM_ROOT"]  # tests ask for a GPU where they want one


@pytest.fixture(scope="session")
def smollm():
    """SmolLM2-135M-Instruct's folder."""
    return Path(snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"]))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The environment of someone who has installed this build under a prefix of their own, which is $PREFIX."""
    prefix = tmp_path_factory.mktemp("prefix")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True, capture_output=True)
    folder = next(prefix.rglob("libheron.a")).parent
    paths = {"PREFIX": prefix, "PKG_CONFIG_PATH": folder / "pkgconfig", "LD_LIBRARY_PATH": folder}
    return without_gpu() | {name: str(path) for name, path in paths.items()}


@pytest.fixture(scope="session")
def programs(links):
    """The start of a command line that serves, under each name."""
    return {"heron": (HERON, "serve")} | {name: (links[name],) for name in ("llama-server", "crane-serve")}


@pytest.fixture(scope="session")
def mini_cases():
    """The trained miniature's conversations, with their expected tokens and replies."""
    return json.loads((MINI_FOLDER / "expected.json").read_text())["cases"]


@pytest.fixture(scope="session")
def cases(mini_cases):
    """The same, by name."""
    return {case["name"]: case for case in mini_cases}


@pytest.fixture(scope="session")
def mini_gguf(tmp_path_factory):
    """The trained miniature, with Qwen3.5's chat template put back."""
    model = GgufCopy(MINI)
    model.keys["tokenizer.chat_template"] = ((real_templates() / "qwen3_5_think.jinja").read_text(), Value.STRING)
    return model.write(tmp_path_factory.mktemp("mini") / MINI.name)


@pytest.fixture(scope="session")
def links(tmp_path_factory):
    return Links(tmp_path_factory.mktemp("links"))
