"""Makes the tiny random models in tests/data/tiny, and records transformers' logits for them and for SmolLM2.

Each logits.npz holds `tokens`, `positions` and float32 logits at those positions: `plain` is transformers as it is,
and `f16_kv` rounds keys and values to f16 first, as heron's cache does. `rope_variants` is JSON that names other
`rope_parameters`, and each name has logits like `f16_kv`. So has `unnormalised`, with `norm_topk_prob` turned off.
"""

import argparse
import importlib
import json
import runpy
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

DATA = Path(__file__).resolve().parents[1] / "data"
VOCABULARY = 320  # the last rows are padding
POSITIONS = [0, 1, 2, 3, 4, 7, 15, 16, 31, 32, 63, 64, 100, 127, 128, 191, 255, 256, 280, 299]
TEXT = (
    "The grey heron stands still in the shallow water and waits. When a fish comes near, it strikes once, swallows "
    "the fish whole, and goes back to waiting. Herons nest together in tall trees, and lay 3 to 5 eggs in the spring."
)
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|"
SPACES = r"[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    "qwen35": CONTRACTIONS + r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+" + SPACES,
    "qwen2": CONTRACTIONS + r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+" + SPACES,
    "llama-bpe": CONTRACTIONS + r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+" + SPACES,
}
SHARED = {"vocab_size": VOCABULARY, "intermediate_size": 96, "max_position_embeddings": 512}
MIXTURE = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
}
MARKERS = ["<tool_call>", "</tool_call>", "<think>", "</think>"]
SAMPLING = {"temperature": 0.7, "top_k": 20, "top_p": 0.8}


@dataclass
class Tiny:
    name: str
    model_class: Any
    config: Any
    pre_tokenizer: str
    shard_size: str = "1GB"
    old_layout: bool = False  # rope_theta and rope_scaling, as transformers 4 wrote them
    joined_experts: bool = False  # all of a layer's in two tensors, as transformers holds them
    ggufs: dict[str, list[str]] = field(default_factory=lambda: {"model.gguf": []})  # with the converter's flags
    rope_variants: dict[str, dict[str, Any]] = field(default_factory=dict)


def qwen35() -> Tiny:
    """Multimodal layout, three value heads to a key head, unequal GDN head widths and partial RoPE."""
    rope = {"rope_theta": 200.0, "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
    text = {
        **SHARED,
        "hidden_size": 64,
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 16,
        "rope_parameters": {"rope_type": "default", **rope},
        "tie_word_embeddings": True,
    }
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2}
    vision |= {"num_position_embeddings": 4, "out_hidden_size": 64}
    return Tiny(
        "qwen35",
        transformers.Qwen3_5ForConditionalGeneration,
        transformers.Qwen3_5Config(text_config=text, vision_config=vision, tie_word_embeddings=True),
        "qwen35",
        ggufs={"model.gguf": ["--no-mtp"]},
        rope_variants={"yarn": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128, **rope}},
    )


def qwen3() -> Tiny:
    """Heads wider than width / heads, shards and YaRN."""
    yarn = {"rope_type": "yarn", "rope_theta": 1000.0, "factor": 4.0, "original_max_position_embeddings": 128}
    shape = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    return Tiny(
        "qwen3",
        transformers.Qwen3ForCausalLM,
        transformers.Qwen3Config.from_dict(
            {**SHARED, **shape, "head_dim": 32, "rope_parameters": dict(yarn), "tie_word_embeddings": True}
        ),
        "qwen2",
        shard_size="160KB",
        rope_variants={
            "linear": {"rope_type": "linear", "rope_theta": 1000.0, "factor": 4.0},
            "tuned_yarn": {**yarn, "beta_fast": 8.0, "beta_slow": 2.0, "attention_factor": 1.3, "truncate": False},
        },
    )


def qwen35moe() -> Tiny:
    """A shared expert of another width than the others. Both files have gate and up joined."""
    dense = qwen35().config
    text = dense.text_config.to_dict() | MIXTURE | {"shared_expert_intermediate_size": 96}
    text["layer_types"] = ["linear_attention", "full_attention"]
    del text["model_type"], text["intermediate_size"]
    vision = {**dense.vision_config.to_dict(), "out_hidden_size": MIXTURE["hidden_size"]}
    del vision["model_type"]
    return Tiny(
        "qwen35moe",
        transformers.Qwen3_5MoeForConditionalGeneration,
        transformers.Qwen3_5MoeConfig(text_config=text, vision_config=vision, tie_word_embeddings=True),
        "qwen35",
        ggufs={"model.gguf": ["--no-mtp", "--fuse-gate-up-exps"]},
        joined_experts=True,
    )


def qwen3moe() -> Tiny:
    """Each expert apart in the folder, whose shards cut through a layer."""
    shape = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "tie_word_embeddings": True}
    return Tiny(
        "qwen3moe",
        transformers.Qwen3MoeForCausalLM,
        transformers.Qwen3MoeConfig.from_dict({**SHARED, **MIXTURE, **shape, "norm_topk_prob": True}),
        "qwen2",
        shard_size="120KB",
    )


def qwen2() -> Tiny:
    """Biases, three query heads to a KV head, the old config layout and fused projections."""
    shape = {"hidden_size": 96, "num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2}
    return Tiny(
        "qwen2",
        transformers.Qwen2ForCausalLM,
        transformers.Qwen2Config.from_dict({**SHARED, **shape, "rope_theta": 500.0, "tie_word_embeddings": True}),
        "qwen2",
        old_layout=True,
        ggufs={"model.gguf": [], "fused.gguf": ["--fuse-qkv"]},
    )


def llama() -> Tiny:
    """An untied head, permuted rows, and llama3 scaling with kept, blended and divided frequencies."""
    shape = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    rope = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 96}
    rope |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    return Tiny(
        "llama",
        transformers.LlamaForCausalLM,
        transformers.LlamaConfig.from_dict({**SHARED, **shape, "rope_parameters": rope, "rms_norm_eps": 1e-2}),
        "llama-bpe",
        old_layout=True,
        ggufs={"model.gguf": [], "fused.gguf": ["--fuse-qkv"]},
    )


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")


def write_tokenizer(folder: Path, kind: str) -> Tokenizer:
    is_llama = kind == "llama-bpe"
    tokenizer = Tokenizer(models.BPE(ignore_merges=is_llama))
    split = pre_tokenizers.Split(Regex(PATTERNS[kind]), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator([TEXT], trainers.BpeTrainer(vocab_size=300, initial_alphabet=alphabet))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"}
    if is_llama:
        bos = settings["bos_token"] = "<|begin_of_text|>"
        tokenizer.add_special_tokens([bos, "<|end_of_text|>", "<|im_start|>", "<|im_end|>"])
        add_bos = processors.TemplateProcessing(
            f"{bos} $A", f"{bos} $A {bos}:1 $B:1", [(bos, tokenizer.token_to_id(bos))]
        )
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), add_bos])
        settings["chat_template"] = "{{ bos_token }}" + TEMPLATE
    else:
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
        tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
        tokenizer.add_tokens([AddedToken(text, normalized=False) for text in MARKERS])
        (folder / "chat_template.jinja").write_text(TEMPLATE)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "tokenizer_config.json", settings)
    return tokenizer


def randomise(model: Any) -> None:
    """Every projection keeps its input's size, so that each part of each layer weighs in the logits."""
    zero_centred_norms = model.config.model_type.startswith(("qwen3_5", "gemma3"))
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape)
        if name.endswith("A_log"):
            parameter.data = torch.linspace(-5, 0, len(noise))[noise.argsort()]  # memories long and short
        elif name.lower().endswith("norm.weight"):
            parameter.data = 0.3 * noise + (0 if zero_centred_norms and "linear_attn" not in name else 1)
        elif parameter.dim() == 1:
            parameter.data = 0.5 * noise
        else:
            parameter.data = noise / parameter.shape[-1] ** 0.5


def write_folder(tiny: Tiny, folder: Path) -> None:
    model = tiny.model_class(tiny.config)
    randomise(model)
    model.save_pretrained(folder, max_shard_size=tiny.shard_size, save_original_format=not tiny.joined_experts)
    eos = write_tokenizer(folder, tiny.pre_tokenizer).token_to_id("<|im_end|>")
    write_json(folder / "generation_config.json", {"eos_token_id": eos, "do_sample": True, **SAMPLING})
    config = json.loads((folder / "config.json").read_text())
    config.pop("bos_token_id", None)
    config.get("text_config", config)["eos_token_id"] = eos
    if tiny.old_layout:
        rope = config.pop("rope_parameters")
        config["rope_theta"] = rope.pop("rope_theta")
        config["rope_scaling"] = None if rope["rope_type"] == "default" else rope
        for key in ("layer_types", "head_dim"):
            config.pop(key, None)
    write_json(folder / "config.json", config)


def convert(converter: Path, pre_tokenizer: str, arguments: list[str]) -> None:
    """Runs the converter, which knows a pre-tokenizer only by the hash of a published vocabulary's output."""
    with (
        mock.patch.object(sys, "path", [str(converter.parent), str(converter.parent / "gguf-py"), *sys.path]),
        mock.patch.object(sys, "argv", [str(converter), *arguments]),
    ):
        text_model = importlib.import_module("conversion.base").TextModel
        with mock.patch.object(text_model, "get_vocab_base_pre", return_value=pre_tokenizer):
            runpy.run_path(str(converter), run_name="__main__")


def attend_over_f16(module: Any, query: Any, key: Any, value: Any, *rest: Any, **options: Any) -> Any:
    return sdpa_attention_forward(module, query, key.half().float(), value.half().float(), *rest, **options)


def start(description: str | None) -> Path:
    """Gives transformers the `f16_kv` attention, and returns the converter that the command line names."""
    transformers.AttentionInterface.register("f16_kv", attend_over_f16)
    transformers.AttentionMaskInterface.register("f16_kv", sdpa_mask)  # without a mask, windows would be ignored
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("converter", type=Path, help="llama.cpp's convert_hf_to_gguf.py")
    converter: Path = parser.parse_args().converter
    return converter.resolve()


def logits_of(model_class: Any, source: Path | str, tokens: list[int], **options: Any) -> NDArray[np.float32]:
    model = model_class.from_pretrained(source, dtype=torch.float32, **options)
    with torch.no_grad():
        return np.asarray(model(torch.tensor([tokens]), use_cache=False).logits[0], dtype=np.float32)


def record_tiny(tiny: Tiny, converter: Path) -> None:
    torch.manual_seed(0)
    root = DATA / "tiny" / tiny.name
    folder = root / "model"
    shutil.rmtree(root, ignore_errors=True)
    write_folder(tiny, folder)
    for name, flags in tiny.ggufs.items():
        output = ["--outtype", "f32", "--model-name", f"tiny-{tiny.name}", "--outfile", str(root / name)]
        convert(converter, tiny.pre_tokenizer, [str(folder), *output, *flags])

    tokens = torch.randint(VOCABULARY, (POSITIONS[-1] + 1,)).tolist()
    runs: dict[str, dict[str, Any]] = {"plain": {}, "f16_kv": {"attn_implementation": "f16_kv"}}
    for name, rope in tiny.rope_variants.items():
        config = transformers.AutoConfig.from_pretrained(folder)
        config.get_text_config().rope_parameters = dict(rope)
        runs[name] = {**runs["f16_kv"], "config": config}
    if getattr(tiny.config, "norm_topk_prob", False):
        runs["unnormalised"] = {**runs["f16_kv"], "norm_topk_prob": False}
    arrays: dict[str, Any] = {"tokens": tokens, "positions": POSITIONS, "rope_variants": json.dumps(tiny.rope_variants)}
    for name, options in runs.items():
        arrays[name] = logits_of(tiny.model_class, folder, tokens, **options)[POSITIONS]
    np.savez_compressed(root / "logits.npz", **arrays)


def record_released(name: str, output: Path) -> None:
    """`best` holds the 32 likeliest ids at each position, and `log_sum` the log-sum-exp of all its logits."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    messages = [
        {"role": "user", "content": f"{TEXT}\n\nWhere do herons nest?"},
        {"role": "assistant", "content": "Herons nest together in tall trees, usually close to a river or a lake."},
    ]
    tokens = tokenizer.apply_chat_template(messages, return_dict=False)
    positions = list(range(len(tokens) - 1, 0, -5))[::-1]
    logits = logits_of(transformers.AutoModelForCausalLM, name, tokens)[positions]
    best = np.argsort(-logits, axis=1)[:, :32]
    np.savez_compressed(
        output,
        tokens=tokens,
        positions=positions,
        best=best,
        logits=np.take_along_axis(logits, best, axis=1),
        log_sum=np.logaddexp.reduce(logits.astype(np.float64), axis=1),
    )


def main() -> None:
    converter = start(__doc__)
    for describe in (qwen35, qwen35moe, qwen3, qwen3moe, qwen2, llama):
        record_tiny(describe(), converter)
    record_released("HuggingFaceTB/SmolLM2-135M-Instruct", DATA / "smollm2.npz")


if __name__ == "__main__":
    main()
