"""Makes the tiny random drafters in tests/data/drafters, and records what their references draft.

DFlash and DFlash2 are run by their authors' `dflash` package, and MTP is assembled from transformers' layers. No
reference keeps a cache: each round is computed afresh from the accepted tokens, with K and V rounded to f16 as heron's.

Each drafts.npz holds `tokens`, the `prompt` length, `rounds` as (drafts, accepted), and for every draft in turn its
raw `logits` and the token that was `chosen`.
"""

import copy
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import dflash.model
import numpy as np
import torch
import transformers
from record import DATA, VOCABULARY, attend_over_f16, convert, start, write_json
from safetensors.torch import load_file, save_file
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen35

OUT = DATA / "drafters"
WIDTH, PROMPT = 64, 241
ROUNDS = [(7, 2), (7, 0), (3, 3), (7, 7), (0, 0), (1, 0), (5, 4), (7, 1)]  # they pass position 256
SLIDING, FULL = "sliding_attention", "full_attention"
SELECTOR = {"conv_kernel_size": 3, "conv_group_size": 16, "selector_rank": 32, "selector_top_k": 8}
SCALES = {"input_embedding_scale": 3.0, "output_multiplier": 2.0, "final_logit_softcapping": 4.0}

# Name: the target, and what differs from the usual configuration.
DFLASH: dict[str, tuple[str, dict[str, Any]]] = {
    "dflash": ("qwen35", {"layer_types": [SLIDING, FULL], "sliding_window": 12}),
    "dflash-qwen3": ("qwen3", {"layer_types": [FULL, FULL], "is_causal": True, "own": {"target_layer_ids": [0]}}),
    "dflash2": (
        "qwen35",
        {"layer_types": [FULL, SLIDING], "sliding_window": 5, "is_causal": False, "own": SELECTOR | SCALES},
    ),
}

Draft = Callable[[Any, int], tuple[Any, Any]]  # from the tokens up to the anchor, and a count: logits and choices


def load_target(name: str) -> Any:
    model_class: Any = {
        "qwen35": transformers.Qwen3_5ForConditionalGeneration,
        "qwen35moe": transformers.Qwen3_5MoeForConditionalGeneration,
        "qwen3": transformers.Qwen3ForCausalLM,
    }[name]
    return model_class.from_pretrained(
        DATA / "tiny" / name / "model", dtype=torch.float32, attn_implementation="f16_kv"
    )


def randomise(module: Any, norm_centre: float) -> None:
    """Each part keeps its input's size. Convolutions that grew it would sharpen attention, and magnify rounding."""
    for name, parameter in module.named_parameters():
        noise = torch.randn(parameter.shape)
        if parameter.dim() == 1:
            parameter.data = norm_centre + 0.3 * noise
        elif "base_kernel" in name or "codebook" in name:
            parameter.data = 0.4 * noise
        else:
            parameter.data = noise / noise.shape[-1] ** 0.5 * (0.3 if "kernel_projection" in name else 1)


def record(folder: Path, draft: Draft) -> None:
    tokens = torch.randint(VOCABULARY, (PROMPT + sum(accepted + 1 for _, accepted in ROUNDS) + 8,))
    anchor, logits, chosen = PROMPT, [], []
    for count, accepted in ROUNDS:
        if count:
            rows, choices = draft(tokens[: anchor + 1], count)
            logits.append(rows)
            chosen.append(choices)
        anchor += accepted + 1
    arrays = {"tokens": tokens.numpy(), "logits": torch.cat(logits).numpy(), "chosen": torch.cat(chosen).numpy()}
    np.savez_compressed(folder / "drafts.npz", prompt=PROMPT, rounds=ROUNDS, **arrays)


def make_dflash(target: Any, changes: dict[str, Any]) -> Any:
    settings = {
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "rope_parameters": {"rope_type": "default", "rope_theta": 3000.0},
        "num_target_layers": target.config.get_text_config().num_hidden_layers,
        "use_sliding_window": "sliding_window" in changes,
        "dflash_config": {"block_size": 8, "mask_token_id": 317, "target_layer_ids": [1, 0], **changes.get("own", {})},
        **{key: value for key, value in changes.items() if key != "own"},
    }
    second = "selector_top_k" in changes.get("own", {})
    model_class = dflash.model.DFlash2DraftModel if second else dflash.model.DFlashDraftModel
    model = model_class(transformers.Qwen3Config.from_dict(settings)).eval()
    randomise(model, 1)
    return model


def record_dflash(name: str, converter: Path) -> None:
    target_name, changes = DFLASH[name]
    target = load_target(target_name)
    model = make_dflash(target, changes)

    def draft(tokens: Any, count: int) -> tuple[Any, Any]:
        states = target(tokens[None, :-1], use_cache=False, output_hidden_states=True).hidden_states
        block = torch.tensor([[tokens[-1], *[model.mask_token_id] * count]])
        scale = model.config.dflash_config.get("input_embedding_scale", 1)
        hidden = model(
            position_ids=torch.arange(len(tokens) + count)[None],
            noise_embedding=target.get_input_embeddings()(block) * scale,
            target_hidden=dflash.model.extract_context_feature(states, model.target_layer_ids),
        )[:, 1:]
        if isinstance(model, dflash.model.DFlash2DraftModel):
            return target.lm_head(hidden)[0], model.propose(hidden, block[:, 0], target.lm_head, 0)[0][0]
        return target.lm_head(hidden)[0], model.compute_logits(hidden, target.lm_head)[0].argmax(-1)

    folder = OUT / name / "model"
    model.save_pretrained(folder)
    # The published files name the codebooks without PyTorch's suffix.
    tensors = {key.replace("codebook.weight", "codebook"): value for key, value in model.state_dict().items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    flags = ["--target-model-dir", str(DATA / "tiny" / target_name / "model"), "--model-name", name]
    output = ["--outtype", "f32", "--outfile", str(OUT / name / "model.gguf")]
    convert(converter, "qwen35" if target_name == "qwen35" else "qwen2", [str(folder), *flags, *output])
    with mock.patch.object(dflash.model, "ALL_ATTENTION_FUNCTIONS", {"sdpa": attend_over_f16}):
        record(OUT / name, draft)


def make_mtp(text: Any) -> Any:
    config = copy.deepcopy(text.config)
    width = config.hidden_size
    config.layer_types = [FULL]
    norms = ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
    head = torch.nn.ModuleDict({name: qwen35.Qwen3_5RMSNorm(width, eps=config.rms_norm_eps) for name in norms})
    head["fc"] = torch.nn.Linear(2 * width, width, bias=False)
    head["layers"] = torch.nn.ModuleList([type(text.layers[0])(config, 0)])
    randomise(head, 0)
    return head.eval()


def write_mtp(head: Any, target: str, folder: Path, converter: Path) -> None:
    """Only the head's own tensors are kept as safetensors; the tests add them to a copy of the target's folder."""
    tensors = {f"mtp.{name}": value for name, value in head.state_dict().items()}
    save_file(tensors, folder / "mtp.safetensors")
    with tempfile.TemporaryDirectory() as scratch:
        whole = shutil.copytree(DATA / "tiny" / target / "model", Path(scratch) / "model")
        save_file(load_file(whole / "model.safetensors") | tensors, whole / "model.safetensors", {"format": "pt"})
        config = json.loads((whole / "config.json").read_text())
        config["text_config"]["mtp_num_hidden_layers"] = 1
        write_json(whole / "config.json", config)
        output = ["--outtype", "f32", "--model-name", "mtp", "--outfile", str(folder / "mtp-model.gguf")]
        convert(converter, "qwen35", [str(whole), "--mtp", *output])


def record_mtp(name: str, target_name: str, converter: Path) -> None:
    target = load_target(target_name)
    text = target.model.language_model
    head = make_mtp(text)

    def draft(tokens: Any, count: int) -> tuple[Any, Any]:
        """Row t pairs token t with the hidden state before it, which for the first is zeros."""
        hidden = torch.cat(
            [torch.zeros(1, text.config.hidden_size), text(tokens[None, :-1], use_cache=False).last_hidden_state[0]]
        )
        logits = []
        for _ in range(count):
            joined = [head.pre_fc_norm_embedding(text.embed_tokens(tokens)), head.pre_fc_norm_hidden(hidden)]
            rows = head.fc(torch.cat(joined, dim=-1))[None]
            rotations = text.rotary_emb(rows, torch.arange(len(tokens)).expand(3, 1, -1))
            last = head.norm(head.layers[0](rows, position_embeddings=rotations, attention_mask=None))[0, -1:]
            logits.append(target.lm_head(last))
            tokens, hidden = torch.cat([tokens, logits[-1].argmax(-1)]), torch.cat([hidden, last])
        return torch.cat(logits), tokens[-count:]

    (OUT / name).mkdir(parents=True)
    write_mtp(head, target_name, OUT / name, converter)
    record(OUT / name, draft)


def main() -> None:
    converter = start(__doc__)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    shutil.rmtree(OUT, ignore_errors=True)
    record_mtp("mtp", "qwen35", converter)
    for name in DFLASH:
        record_dflash(name, converter)
    torch.manual_seed(0)
    record_mtp("mtp-moe", "qwen35moe", converter)


if __name__ == "__main__":
    main()
