"""Makes the tiny random embedding model in tests/data/embedding, and records transformers' vectors for it.

Its folder is laid out as Qwen3-Embedding-8B's is: no output head, no `model.` before tensors' names, the files of
sentence-transformers, and a post-processor that appends <|endoftext|>, which is not the `eos_token`. In vectors.json,
`last` and `mean` are each text's pooled hidden states, not yet normalised, with keys and values rounded to f16.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from record import DATA, SHARED, TEXT, convert, randomise, start, write_json, write_tokenizer
from tokenizers import processors

END = "<|endoftext|>"
TEXTS = ["red fox", "blue whale", "", "Héron cendré, 苍鹭\r\n", f"ends twice{END}", TEXT, f"{TEXT} {TEXT.upper()}"]
MODULES = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
MODES = ["cls_token", "mean_tokens", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]


def write_folder(folder: Path) -> None:
    shape = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    settings = {**SHARED, **shape, "intermediate_size": 32, "head_dim": 32, "tie_word_embeddings": False}
    model: Any = transformers.Qwen3Model(transformers.Qwen3Config.from_dict(settings))
    randomise(model)
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    write_json(folder / "config.json", config | {"architectures": ["Qwen3ForCausalLM"]})

    tokenizer = write_tokenizer(folder, "qwen2")
    add_end = processors.TemplateProcessing(f"$A {END}", f"$A $B {END}", [(END, tokenizer.token_to_id(END))])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), add_end])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)

    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (path, kind) in enumerate(MODULES)
    ]
    (folder / "modules.json").write_text(json.dumps(modules, indent=2) + "\n")
    (folder / "1_Pooling").mkdir()
    modes = {f"pooling_mode_{mode}": mode == "lasttoken" for mode in MODES}
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": 64, **modes, "include_prompt": True})


def record(folder: Path) -> list[dict[str, Any]]:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32, attn_implementation="f16_kv")
    cases = []
    for text in TEXTS:
        tokens = tokenizer(text)["input_ids"]
        with torch.no_grad():
            states = model(torch.tensor([tokens]), use_cache=False).last_hidden_state[0]
        cases.append({"text": text, "tokens": tokens, "last": states[-1].tolist(), "mean": states.mean(0).tolist()})
    return cases


def main() -> None:
    converter = start(__doc__)
    torch.manual_seed(0)
    root = DATA / "embedding"
    shutil.rmtree(root, ignore_errors=True)
    write_folder(root / "model")
    output = ["--outtype", "f32", "--model-name", "tiny-embedding", "--outfile", str(root / "model.gguf")]
    convert(converter, "qwen2", [str(root / "model"), *output])
    (root / "vectors.json").write_text(json.dumps(record(root / "model")) + "\n")


if __name__ == "__main__":
    main()
