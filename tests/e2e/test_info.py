"""What `heron info` reports, against figures worked out from the files by other means."""

import subprocess

import gguf
import pytest
from model_files import GgufCopy, Value, copy_folder, editing_json
from paths import HERON, MINI, SMOLLM, TINY


def info(*arguments, cwd=None):
    """The description and the memory, each by label."""
    text = subprocess.check_output([HERON, "info", "--memory", "1000", *arguments], text=True, cwd=cwd)
    return [{line[:14].strip(): line[14:] for line in part.splitlines()} for part in text.split("\n\n")]


def test_miniature(mini_gguf):
    tensors = [tensor for tensor in gguf.GGUFReader(mini_gguf).tensors if not tensor.name.startswith("blk.4.")]
    count, size = sum(tensor.n_elements for tensor in tensors), sum(tensor.n_bytes for tensor in tensors)
    plain = (mini_gguf, "--spec-type", "none")
    description, memory = info(*plain)
    assert description == {
        "model": "mini-qwen35-Q8_0",
        "architecture": "qwen35, from GGUF",
        "parameters": f"{count / 1e6:.2f} million, with the embedding as output head",
        "weights": f"Q8_0, {8 * size / count:.2f} bits a weight: Q8_0 99.7%, F32 0.3%",
        "dimensions": "4 layers, width 256, FFN width 512, vocabulary 1024",
        "attention": "layers 2, heads 2, KV heads 1, head width 256, rotary width 64, gated",
        "GDN": "layers 2, key heads 2, key width 128, value heads 6, value width 128",
        "context": "trained for 262144 tokens",
        "sampling": "--temp 0.6 --top-k 20 --top-p 0.95",
        "tokenizer": "byte-level BPE, 1009 tokens",
        "chat template": "usable",
    }
    state = 2 * 4 * (6 * 128 * 128 + 3 * 1280)  # two layers of f32 matrices and convolution history
    assert float(memory["weights"].split()[0]) == pytest.approx(size / 2**20, abs=0.2)
    assert memory["GDN state"].endswith(f"64 running states and snapshots of {state / 1024:.1f} KiB")
    assert memory["context"] == "262144 tokens a request, and up to 16 at once"
    assert 990 < float(memory["total"].split()[0]) <= 1000
    assert info(*plain, "-c", "4096", "-np", "1")[1]["KV pool"] == "8.1 MiB: 4128 tokens of 2.0 KiB"
    assert info(*plain, "-ctk", "q8_0", "-ctv", "q8_0")[1]["KV pool"].endswith("of 1.1 KiB")


def test_the_plan_counts_an_mtp_head_and_drops_it_rather_than_refuse(mini_gguf):
    size = sum(tensor.n_bytes for tensor in gguf.GGUFReader(mini_gguf).tensors)
    memory = info(mini_gguf)[1]
    assert memory["drafts"] == "up to 7 from MTP, or up to 15 from prompt lookup"
    assert float(memory["weights"].split()[0]) == pytest.approx(size / 2**20, abs=0.2)
    assert memory["KV pool"].endswith("of 3.0 KiB")
    tight = info(mini_gguf, "-c", "262144", "--memory", "800")[1]  # a window is 512 MiB, or 768 with the head
    assert tight["drafts"] == "none" and tight["KV pool"].endswith("of 2.0 KiB")


def test_smollm_by_name(smollm):
    description, memory = info(SMOLLM)
    assert [description, memory] == info(smollm)
    assert description["model"] == SMOLLM
    assert description["parameters"].startswith("134.52 million")
    assert description["weights"] == "BF16, 16.00 bits a weight: BF16 100.0%"
    assert description["sampling"] == "none recommended"
    assert memory["KV pool"].endswith("of 22.5 KiB") and memory["context"].startswith("8192 tokens")
    assert "GDN" not in description and "GDN state" not in memory


@pytest.mark.parametrize("family", ["qwen35", "qwen3", "qwen2", "llama"])
def test_both_kinds_of_file_agree(family):
    from_folder, from_gguf = info(TINY / family / "model"), info(TINY / family / "model.gguf")
    assert from_folder[0].pop("architecture") == f"{family}, from a Hugging Face folder"
    assert from_gguf[0].pop("architecture") == f"{family}, from GGUF"
    assert from_folder == from_gguf


def test_names(tmp_path):
    model = GgufCopy(TINY / "llama" / "model.gguf")
    model.keys["general.file_type"] = (gguf.LlamaFileType.MOSTLY_Q4_K_M.value, Value.UINT32)
    model.write(tmp_path / "Tiny-1.5.gguf", split_max_tensors=12)
    description = info(tmp_path / "Tiny-1.5-00001-of-00002.gguf")[0]
    assert description["model"] == "Tiny-1.5"
    assert description["weights"] == "Q4_K_M, 32.00 bits a weight: F32 100.0%"
    assert info(".", cwd=copy_folder(TINY / "llama" / "model", tmp_path / "tiny\n1.5"))[0]["model"] == "tiny?1.5"


def test_yarn_lengthens_the_context(tmp_path):
    folder = copy_folder(TINY / "qwen3" / "model", tmp_path / "model")
    with editing_json(folder / "config.json") as config:
        config["max_position_embeddings"] = 160
    assert info(folder)[0]["context"] == "trained for 512 tokens"


def test_model_without_a_template():
    description = info(MINI)[0]
    assert (
        description["chat template"].startswith("not usable: ") and "no chat template" in description["chat template"]
    )


def test_a_model_that_does_not_fit_is_described_and_fails():
    result = subprocess.run([HERON, "info", MINI, "-c", "262144", "--memory", "100"], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stdout.startswith("model         mini-qwen35")
    assert "\nIt does not fit: " in result.stdout
    assert result.stderr == "heron: the model does not fit in memory\n"
