"""Where the built programs and the test data are. HERON_BUILD selects another build folder."""

import os
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
TINY, DRAFTERS, MINI_FOLDER = DATA / "tiny", DATA / "drafters", DATA / "mini-qwen35"
MINI = MINI_FOLDER / "mini-qwen35-Q8_0.gguf"  # has no chat template; the fixture mini_gguf has
BUILD = Path(os.environ.get("HERON_BUILD", ROOT / "build")).resolve()
HERON = BUILD / "heron"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def probe(name):
    return BUILD / "tests" / name


def real_templates():
    """Published models' chat templates, as the trl package ships them."""
    return Path(str(distribution("trl").locate_file("trl/chat_templates")))
