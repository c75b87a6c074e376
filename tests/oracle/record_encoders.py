"""Makes the tiny encoders in tests/data/encoders, and records sentence-transformers' vectors for them and for MiniLM.

In each vectors.json, `mean` and `cls` are a text's pooled hidden states, not yet normalised, with keys and values
rounded to f16. `vector` is what sentence-transformers returns for the folder. minilm.npz holds `texts`, their `tokens`
as JSON, and sentence-transformers' `vectors`, for the released all-MiniLM-L6-v2.
"""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from record import DATA, TEXT, convert, randomise, start, write_json
from record_embeddings import MODES, MODULES
from record_families import train_sentencepiece
from sentence_transformers import SentenceTransformer
from tokenizers import BertWordPieceTokenizer

SHAPE = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
CONTEXT = 384
SHORT_TEXTS = [
    "the grey heron",
    "",
    "Héron CENDRÉ, 苍鹭\r\n",
    "  \N{LATIN SMALL LIGATURE FI}sh\tand   \N{FULLWIDTH LATIN SMALL LETTER E}ggs, 3 to 5! ",
]
TINY_TEXTS = [*SHORT_TEXTS, TEXT, f"{TEXT} {TEXT}"]
RELEASED_TEXTS = [
    *SHORT_TEXTS,
    "How do I reset my password?",
    "I forgot my login credentials and can't sign in.",
    "def mean(xs): return sum(xs) / len(xs)  # O(n)",
    "Order #A-10492 shipped on 2024-03-18 for $1,299.50; see https://example.com/track?id=7",
    "Серая цапля стоит на мелководье. アオサギは浅瀬に立つ。 회색 왜가리 🐦",
    "Pneumonoultramicroscopicsilicovolcanoconiosis is antidisestablishmentarianism's longer cousin.",
    TEXT,
    " ".join([TEXT] * 4),
]
# The published normaliser, nmt_nfkc, takes 240 KB. These few of its rules reach the same code.
NORMALISER = {"\t": " ", "\r": " ", "\n": " ", "\ufb01": "fi", "\uff45": "e", "e\u0301": "\xe9"}


def write_wordpiece(folder: Path) -> Any:
    trained = BertWordPieceTokenizer()
    trained.train_from_iterator([TEXT], vocab_size=120, min_frequency=1)
    return transformers.BertTokenizer(vocab=trained.get_vocab(), model_max_length=CONTEXT)


def write_unigram(folder: Path) -> Any:
    def code_points(text: str) -> str:
        return " ".join(f"{ord(character):X}" for character in text)

    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as rules:
        rules.writelines(f"{code_points(old)}\t{code_points(new)}\n" for old, new in NORMALISER.items())
        rules.flush()
        options = {"vocab_size": 100, "hard_vocab_limit": False, "character_coverage": 1.0}
        train_sentencepiece(folder / "sentencepiece.bpe.model", normalization_rule_tsv=rules.name, **options)
    return transformers.XLMRobertaTokenizer.from_pretrained(folder, model_max_length=CONTEXT)


def write_modules(folder: Path, pooling: str) -> None:
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (path, kind) in enumerate(MODULES)
    ]
    (folder / "modules.json").write_text(json.dumps(modules, indent=2) + "\n")
    (folder / "1_Pooling").mkdir()
    modes = {f"pooling_mode_{mode}": mode == pooling for mode in MODES}
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": SHAPE["hidden_size"], **modes})
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": CONTEXT, "do_lower_case": False})


def record(folder: Path) -> list[dict[str, Any]]:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32, attn_implementation="f16_kv")
    pipeline = SentenceTransformer(str(folder), device="cpu")
    cases = []
    for text in TINY_TEXTS:
        tokens = tokenizer(text)["input_ids"]
        with torch.no_grad():
            states = model(torch.tensor([tokens])).last_hidden_state[0]
        pooled = {"mean": states.mean(0).tolist(), "cls": states[0].tolist(), "vector": pipeline.encode(text).tolist()}
        cases.append({"text": text, "tokens": tokens, **pooled})
    return cases


def record_tiny(
    name: str, write_tokenizer: Callable[[Path], Any], pooling: str, converter: Path, **settings: Any
) -> None:
    torch.manual_seed(0)
    root = DATA / "encoders" / name
    folder = root / "model"
    shutil.rmtree(root, ignore_errors=True)
    folder.mkdir(parents=True)
    tokenizer = write_tokenizer(folder)
    tokenizer.save_pretrained(folder)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = transformers.AutoConfig.for_model(name, vocab_size=len(tokenizer), **SHAPE, **settings)
    model = transformers.AutoModel.from_config(config)
    randomise(model)
    model.save_pretrained(folder)
    write_modules(folder, pooling)
    output = ["--outtype", "f32", "--model-name", f"tiny-{name}", "--outfile", str(root / "model.gguf")]
    convert(converter, "bert-bge", [str(folder), *output])
    (root / "vectors.json").write_text(json.dumps(record(folder)) + "\n")


def record_minilm() -> None:
    pipeline = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    tokens = [pipeline.tokenizer(text)["input_ids"] for text in RELEASED_TEXTS]
    assert max(map(len, tokens)) <= pipeline.max_seq_length, "sentence-transformers would cut a text short"
    vectors = np.stack([pipeline.encode(text) for text in RELEASED_TEXTS])
    np.savez_compressed(DATA / "minilm.npz", texts=RELEASED_TEXTS, tokens=json.dumps(tokens), vectors=vectors)


def main() -> None:
    converter = start(__doc__)
    record_tiny("bert", write_wordpiece, "mean_tokens", converter, max_position_embeddings=CONTEXT)
    roberta = {"max_position_embeddings": CONTEXT + 2, "type_vocab_size": 1, "layer_norm_eps": 1e-2}
    record_tiny("xlm-roberta", write_unigram, "cls_token", converter, **roberta)
    record_minilm()


if __name__ == "__main__":
    main()
