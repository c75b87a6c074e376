"""Makes the tiny SmolLM3, Gemma 3, Mistral and Ministral 3 in tests/data/tiny, and records transformers' logits.

Each logits.npz is laid out as record.py's are. Its `config_variants` is JSON that names changes to the text part of
config.json, and each name has logits like `f16_kv`. The variant `gguf` is the model that the GGUF file describes, where
the converter drops a setting.
"""

import io
import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import torch
import transformers
from record import (
    DATA,
    POSITIONS,
    SAMPLING,
    SHARED,
    TEXT,
    VOCABULARY,
    convert,
    logits_of,
    randomise,
    record_released,
    start,
    write_json,
    write_tokenizer,
)
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
SHAPE: dict[str, Any] = {**SHARED, **HEADS, "hidden_size": 32, "intermediate_size": 64}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 2}
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
GEMMA_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "<start_of_turn>{{ 'model' if message.role == 'assistant' else 'user' }}\n{{ message.content }}<end_of_turn>\n"
    "{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)
MISTRAL_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{% if message.role == 'assistant' %}{{ message.content + eos_token }}"
    "{% else %}[INST]{{ message.content }}[/INST]{% endif %}{% endfor %}"
)


@dataclass
class Tiny:
    name: str
    model_class: Any
    config_class: Any
    config: dict[str, Any]  # config.json, in the layout of the family's released files
    write_tokenizer: Callable[[Path], dict[str, Any]]  # returns the ids that config.json names
    pre_tokenizer: str = "default"
    config_variants: dict[str, dict[str, Any]] = field(default_factory=dict)


def train_sentencepiece(path: Path, **options: Any) -> None:
    model = io.BytesIO()
    sentences = iter(TEXT.split(". "))
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=sentences, model_writer=model, minloglevel=2, **options)
    path.write_bytes(model.getvalue())


def write_sentencepiece(
    folder: Path, tokenizer_class: Any, template: str, settings: dict[str, Any], **options: Any
) -> Any:
    """tokenizer.model comes from sentencepiece, and tokenizer.json from transformers' conversion of it."""
    options |= {"model_type": "bpe", "vocab_size": VOCABULARY - 4, "byte_fallback": True, "split_digits": True}
    options |= {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    train_sentencepiece(folder / "tokenizer.model", **options)
    tokenizer = tokenizer_class.from_pretrained(folder, add_bos_token=True, **settings)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    added = {
        str(token): {"content": spelling.content, "special": spelling.special}
        for token, spelling in tokenizer.added_tokens_decoder.items()
    }
    names = {f"{kind}_token": getattr(tokenizer, f"{kind}_token") for kind in ("bos", "eos", "unk")}
    saved = {"tokenizer_class": tokenizer_class.__name__, "add_bos_token": True, "add_eos_token": False, **names}
    write_json(folder / "tokenizer_config.json", saved | {"added_tokens_decoder": added, "chat_template": template})
    return tokenizer


def write_gemma_tokenizer(folder: Path) -> dict[str, Any]:
    turns = ["<start_of_turn>", "<end_of_turn>"]
    tokenizer = write_sentencepiece(
        folder,
        transformers.GemmaTokenizer,
        GEMMA_TEMPLATE,
        {"extra_special_tokens": turns},
        pad_id=0,
        eos_id=1,
        bos_id=2,
        unk_id=3,
        eos_piece="<eos>",
        bos_piece="<bos>",
        user_defined_symbols=["<mask>", *turns, "\n", "\n\n"],
        add_dummy_prefix=False,
    )
    return {"bos_token_id": 2, "eos_token_id": [1, tokenizer.convert_tokens_to_ids("<end_of_turn>")]}


def write_llama2_tokenizer(folder: Path) -> dict[str, Any]:
    write_sentencepiece(folder, transformers.LlamaTokenizer, MISTRAL_TEMPLATE, {})
    return {"bos_token_id": 1, "eos_token_id": 2}


def write_tekken_tokenizer(folder: Path) -> dict[str, Any]:
    """As in the released vocabulary, the special tokens come first."""
    specials = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"]
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    split = pre_tokenizers.Split(Regex(TEKKEN), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY - 4, initial_alphabet=alphabet, special_tokens=specials)
    tokenizer.train_from_iterator([TEXT], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **names})
    (folder / "chat_template.jinja").write_text(MISTRAL_TEMPLATE)
    return {"bos_token_id": 1, "eos_token_id": 2}


def write_llama3_tokenizer(folder: Path) -> dict[str, Any]:
    token_to_id = write_tokenizer(folder, "llama-bpe").token_to_id
    return {"bos_token_id": token_to_id("<|begin_of_text|>"), "eos_token_id": token_to_id("<|im_end|>")}


def smollm3() -> Tiny:
    """The fourth of five layers has no RoPE."""
    config = {**SHAPE, "model_type": "smollm3", "num_hidden_layers": 5, "rope_theta": 500.0, "rope_scaling": None}
    config |= {"no_rope_layer_interval": 4, "no_rope_layers": [1, 1, 1, 0, 1], "pad_token_id": None}
    config |= {"rms_norm_eps": 1e-6, "tie_word_embeddings": True, "use_sliding_window": False, "sliding_window": None}
    return Tiny(
        "smollm3",
        transformers.SmolLM3ForCausalLM,
        transformers.SmolLM3Config,
        config | {"hidden_size": 64, "intermediate_size": 32},
        write_llama3_tokenizer,
        "smaug-bpe",
        config_variants={"other_layers": {"no_rope_layers": [0, 1, 0, 1, 1]}},
    )


def gemma3() -> Tiny:
    """The multimodal layout. Six layers slide over 40 tokens; the sixth of seven is global, with linear RoPE scaling.

    As in the 27B, the scores' scale does not follow from the heads' width. GGUF has no key for it.
    """
    text = {**SHAPE, "model_type": "gemma3_text", "num_hidden_layers": 7, "head_dim": 16, "sliding_window": 40}
    text |= {"rope_theta": 2000.0, "rope_local_base_freq": 100.0, "query_pre_attn_scalar": 40}
    text |= {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    kinds = ["full_attention", "sliding_attention"]
    return Tiny(
        "gemma3",
        transformers.Gemma3ForConditionalGeneration,
        transformers.Gemma3Config,
        {
            "model_type": "gemma3",
            "text_config": text,
            "vision_config": {**VISION, "model_type": "siglip_vision_model", "image_size": 4, "vision_use_head": False},
            "mm_tokens_per_image": 4,
        },
        write_gemma_tokenizer,
        config_variants={
            "gguf": {"query_pre_attn_scalar": 16},
            "pattern": {"sliding_window_pattern": 2},
            "listed": {"layer_types": [kinds[layer not in (0, 3, 4)] for layer in range(7)]},
        },
    )


def mistral() -> Tiny:
    """Mistral 7B's class with Llama 2's kind of tokenizer. Every layer slides, which the converter does not record."""
    config = {**SHAPE, "model_type": "mistral", "hidden_size": 64, "num_hidden_layers": 2, "sliding_window": 70}
    config |= {"rope_theta": 500.0, "rms_norm_eps": 1e-5, "tie_word_embeddings": False}
    return Tiny(
        "mistral",
        transformers.MistralForCausalLM,
        transformers.MistralConfig,
        config,
        write_llama2_tokenizer,
        config_variants={"gguf": {"sliding_window": None}},
    )


def ministral3() -> Tiny:
    """The multimodal layout, YaRN whose two mscale keys cancel, and queries that grow every 48 positions."""
    rope = {"rope_type": "yarn", "rope_theta": 1000.0, "factor": 8.0, "original_max_position_embeddings": 48}
    rope |= {"beta_fast": 32.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
    text = {**SHAPE, "model_type": "ministral3", "num_hidden_layers": 2, "head_dim": 32, "sliding_window": None}
    text |= {"max_position_embeddings": 384, "rope_parameters": rope, "rms_norm_eps": 1e-5, "tie_word_embeddings": True}
    return Tiny(
        "ministral3",
        transformers.Mistral3ForConditionalGeneration,
        transformers.Mistral3Config,
        {
            "model_type": "mistral3",
            "text_config": text,
            "vision_config": {**VISION, "model_type": "pixtral", "image_size": 4},
            "image_token_index": VOCABULARY,  # not among the recorded tokens
        },
        write_tekken_tokenizer,
        "tekken",
        config_variants={"unequal_mscale": {"rope_parameters": rope | {"mscale_all_dim": 0.5}}},
    )


def write_folder(tiny: Tiny, folder: Path) -> None:
    model = tiny.model_class(tiny.config_class.from_dict(json.loads(json.dumps(tiny.config))))
    randomise(model)
    model.save_pretrained(folder)
    (folder / "config.json").unlink()
    ids = tiny.write_tokenizer(folder)
    write_json(folder / "config.json", {"architectures": [tiny.model_class.__name__], **tiny.config, **ids})
    write_json(folder / "generation_config.json", {**ids, "do_sample": True, **SAMPLING})


def variant_logits(tiny: Tiny, folder: Path, tokens: list[int], changes: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch) / "model")
        config = json.loads((copy / "config.json").read_text())
        config.get("text_config", config).update(changes)
        write_json(copy / "config.json", config)
        return logits_of(tiny.model_class, copy, tokens, attn_implementation="f16_kv")[POSITIONS]


def record_tiny(tiny: Tiny, converter: Path) -> None:
    torch.manual_seed(0)
    root = DATA / "tiny" / tiny.name
    folder = root / "model"
    shutil.rmtree(root, ignore_errors=True)
    write_folder(tiny, folder)
    output = ["--outtype", "f32", "--model-name", f"tiny-{tiny.name}", "--outfile", str(root / "model.gguf")]
    convert(converter, tiny.pre_tokenizer, [str(folder), *output])

    tokens = torch.randint(VOCABULARY, (POSITIONS[-1] + 1,)).tolist()
    arrays: dict[str, Any] = {"tokens": tokens, "positions": POSITIONS, "rope_variants": "{}"}
    arrays["config_variants"] = json.dumps(tiny.config_variants)
    arrays["plain"] = logits_of(tiny.model_class, folder, tokens)[POSITIONS]
    for name, changes in {"f16_kv": {}, **tiny.config_variants}.items():
        arrays[name] = variant_logits(tiny, folder, tokens, changes)
    np.savez_compressed(root / "logits.npz", **arrays)


def main() -> None:
    converter = start(__doc__)
    for describe in (smollm3, gemma3, mistral, ministral3):
        record_tiny(describe(), converter)
    record_released("HuggingFaceTB/SmolLM3-3B", DATA / "smollm3.npz")


if __name__ == "__main__":
    main()
