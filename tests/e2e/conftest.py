import json
from pathlib import Path

import gguf
import pytest
from huggingface_hub import snapshot_download
from paths import DATA, SMOLLM, real_templates

MINI = DATA / "mini-qwen35"


@pytest.fixture(scope="session")
def smollm():
    """SmolLM2-135M-Instruct's folder."""
    return Path(snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"]))


@pytest.fixture(scope="session")
def mini_cases():
    """The trained miniature's conversations, with their expected tokens and replies."""
    return json.loads((MINI / "expected.json").read_text())["cases"]


@pytest.fixture(scope="session")
def mini_gguf(tmp_path_factory):
    """The trained miniature, with Qwen3.5's chat template put back."""
    path = tmp_path_factory.mktemp("mini") / "mini-qwen35-Q8_0.gguf"
    reader = gguf.GGUFReader(MINI / path.name)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), *field.types)
    writer.add_chat_template((real_templates() / "qwen3_5_think.jinja").read_text())
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
