"""Saves the tiny models' tokenizers as version 2.0, in tests/data/tokenizers-2.0. It needs tokenizers 1.0 or later."""

import json
from pathlib import Path

from tokenizers import Tokenizer

DATA = Path(__file__).resolve().parents[1] / "data"
SOURCES = {
    "llama": "tiny/llama",
    "qwen35": "tiny/qwen35",
    "embedding": "embedding",
    "smollm": "tiny/qwen2",
    "mistral": "tiny/mistral",
    "gemma3": "tiny/gemma3",
    "bert": "encoders/bert",
    "xlm-roberta": "encoders/xlm-roberta",
}
SMOLLM_SPLIT = [
    {"type": "Digits", "individual_digits": True},
    {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
]
TEXTS = ["Hello, it's 2024:  they'RE 1234567 strong!\n\n  the test ", "re\u0301sume\u0301 你好 🦙<|endoftext|> a  1"]

for name, source in SOURCES.items():
    spec = json.loads((DATA / source / "model/tokenizer.json").read_text())
    if name == "smollm":
        spec["pre_tokenizer"]["pretokenizers"] = SMOLLM_SPLIT
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    compiled = tokenizer.compile()  # type: ignore[attr-defined]  # the tests install 0.23, which lacks it
    folder = DATA / "tokenizers-2.0" / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(tokenizer.to_str())
    ids = {text: list(compiled.encode(text, add_special_tokens=False).ids) for text in TEXTS}
    (folder / "ids.json").write_text(json.dumps(ids))
