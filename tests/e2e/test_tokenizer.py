"""Byte-level BPE, against the tokenizers library, from both kinds of file."""

import json
import random
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import pytest
from tokenizer_files import (
    AUTHOR,
    CONTROL,
    INVALID,
    MARKER,
    PADDING_ROWS,
    SAMPLES,
    TEMPLATE,
    TEXT,
    UNUSED,
    USER,
    encode,
    gguf_fields,
    oracle,
    random_texts,
    row_count,
    run_probe,
    token_ids,
    train,
    write_folder,
    write_gguf,
)

MEGABYTE = 1 << 20


@dataclass
class Model:
    spec: dict
    folder: Path
    gguf: Path

    def encode(self, texts):
        """The ids, on which both kinds of file must agree."""
        ids = encode(self.folder, row_count(self.spec), texts)
        assert encode(self.gguf, row_count(self.spec), texts) == ids
        return ids

    def vocabulary(self):
        """Each row's kind and bytes, likewise."""
        from_folder, from_gguf = (
            [(kind, bytes.fromhex(text)) for kind, _, text in run_probe(path, row_count(self.spec))[0]["tokens"]]
            for path in (self.folder, self.gguf)
        )
        assert from_folder == from_gguf
        return from_folder


def write_model(folder, spec, pre):
    return Model(spec, write_folder(folder, spec), write_gguf(folder, gguf_fields(spec, pre)))


def expected(spec, texts):
    tokenizer = oracle(spec)
    return [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]


@pytest.fixture(scope="module", params=["qwen2", "qwen35", "llama-bpe", "smollm", "tekken"])
def model(request, tmp_path_factory):
    pre = request.param
    real = pre == "smollm"
    spec = json.loads((request.getfixturevalue("smollm") / "tokenizer.json").read_text()) if real else train(pre)
    return write_model(tmp_path_factory.mktemp(pre), spec, pre)


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("qwen"), train("qwen35"), "qwen35")


def test_ids_equal_the_oracles(model):
    texts = SAMPLES + [unicodedata.normalize("NFD", text) for text in SAMPLES] + random_texts(1, 3000)
    for text, ids, wanted in zip(texts, model.encode(texts), expected(model.spec, texts), strict=True):
        assert ids == wanted, ascii(text)


def test_long_pieces_equal_the_oracles(model):
    """They are merged a window at a time."""
    rng = random.Random(6)
    alphabets = [" ", "a", "ab", "etaoinshr", "=-*", " \n\t", "é中a", "!\x04", "\x04" * 5000 + "!"]
    texts = ["".join(rng.choices(alphabet, k=length)) for alphabet in alphabets for length in (8192, 8193, 40_001)]
    assert model.encode(texts) == expected(model.spec, texts)


def test_tokens_give_the_text_back(model):
    vocabulary = model.vocabulary()
    lacking = bytes(set(range(256)) - {text[0] for _, text in vocabulary if len(text) == 1})
    assert len(lacking) == (21 if len(vocabulary) > 49152 else 0)  # SmolLM2's
    texts = SAMPLES + [unicodedata.normalize("NFC", text) for text in random_texts(2, 300)]
    for text, ids in zip(texts, model.encode(texts), strict=True):
        normal = unicodedata.normalize("NFC", text) if model.spec["normalizer"] else text
        assert b"".join(vocabulary[number][1] for number in ids) == normal.encode().translate(None, lacking)


def test_every_character_is_normalised(qwen):
    points = map(chr, range(0x30000))
    changing = [c for c in points if unicodedata.normalize("NFD", c) != c and unicodedata.ucd_3_2_0.category(c) != "Cn"]
    texts = ["".join(changing), unicodedata.normalize("NFD", " ".join(changing))]
    assert qwen.encode(texts) == expected(qwen.spec, texts)


def test_megabyte_runs(model):
    """Quadratic work on any of these would take hours, and backtracking would exhaust PCRE2."""
    units = ["a", "A", " ", "\n", "7", "!", "\u0301", "\u0301\u0323", " \n", "<|im_en"]
    texts = [unit * (MEGABYTE // len(unit.encode())) + "x" for unit in units]
    vocabulary = model.vocabulary()
    for text, ids in zip(texts, encode(model.folder, row_count(model.spec), texts), strict=True):
        if model.spec["normalizer"] and "\u0323" in text:
            text = "".join(sorted(text[:-1], key=unicodedata.combining)) + "x"
        assert b"".join([vocabulary[number][1] for number in ids]) == text.encode()
    shorter = ["\n" + unit * 5001 + "x" for unit in units]
    assert model.encode(shorter) == expected(model.spec, shorter)


def test_kinds(qwen):
    vocabulary, ids = qwen.vocabulary(), token_ids(qwen.spec)
    assert vocabulary[ids["Ġ"]] == (TEXT, b" ")
    assert vocabulary[ids["<think>"]] == (MARKER, b"<think>")
    assert vocabulary[ids["<|im_start|>"]] == (CONTROL, b"<|im_start|>")
    assert vocabulary[ids["<|fim_prefix|>"]] == (CONTROL, b"<|fim_prefix|>")
    assert vocabulary[-PADDING_ROWS:] == [(UNUSED, b"")] * PADDING_ROWS


def test_invalid_utf8_is_refused(qwen):
    broken = [b"\xff", b"\xc3", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe4\xb8x"]
    for answer in qwen.encode([b"ok " + text for text in broken]):
        assert answer == {"code": INVALID, "error": "the text is not valid UTF-8 at byte 3"}


def test_users_text_is_only_text(model):
    texts = SAMPLES + random_texts(3, 500)
    ids = model.encode([[(text, USER)] for text in texts])
    assert ids == expected(model.spec | {"added_tokens": [], "post_processor": None}, texts)


def test_authors_write_markers_but_no_control_tokens(qwen):
    tokenizer = oracle(qwen.spec)
    tokenizer.encode_special_tokens = True
    texts = SAMPLES + random_texts(4, 500)
    assert qwen.encode([[(text, AUTHOR)] for text in texts]) == [tokenizer.encode(text).ids for text in texts]


def test_one_forbidden_byte_is_enough(qwen):
    ids = token_ids(qwen.spec)
    for token, origin in [("<|im_end|>", AUTHOR), ("<|im_end|>", USER), ("</think>", USER)]:
        [plain] = expected(qwen.spec | {"added_tokens": []}, [f"a {token}.\n"])
        cases = [
            [(f"<|im_start|>a {token[:at]}", TEMPLATE), (token[at], origin), (f"{token[at + 1 :]}.\n{token}", TEMPLATE)]
            for at in range(len(token))
        ]
        assert qwen.encode(cases) == [[ids["<|im_start|>"], *plain, ids[token]]] * len(token)


def add_token(spec, text, special):
    ids = token_ids(spec)
    number = ids.get(text, max(ids.values()) + 1)
    spec["added_tokens"].append(spec["added_tokens"][0] | {"id": number, "content": text, "special": special})
    return number


def test_the_longest_allowed_token_wins(tmp_path):
    spec = train("qwen2")
    think, longer = token_ids(spec)["<think>"], add_token(spec, "<think>!", special=True)
    ids = write_model(tmp_path, spec, "qwen2").encode([[("<think>!", TEMPLATE)], [("<think>!", AUTHOR)]])
    assert ids == [[longer], [think, token_ids(spec)["!"]]]


@pytest.mark.parametrize("pre", ["qwen2", "llama-bpe"])
def test_text_never_merges_into_an_added_token(tmp_path, pre):
    spec = train(pre)
    [[word]] = expected(spec, ["ing"])
    assert add_token(spec, "ing", special=True) == word
    model = write_model(tmp_path, spec, pre)
    allowed, forbidden = model.encode([[("ing", TEMPLATE)], [("ing", USER)]])
    vocabulary = model.vocabulary()
    assert allowed == [word]
    assert word not in forbidden
    assert b"".join(vocabulary[number][1] for number in forbidden) == b"ing"


def test_the_files_own_patterns_are_used(tmp_path):
    spec = train("qwen2")
    steps = spec["pre_tokenizer"]["pretokenizers"]
    steps[0]["pattern"]["Regex"] = r"[a-h\]]{2}|\s\S"
    steps.insert(1, {"type": "Digits", "individual_digits": False})
    texts = SAMPLES + random_texts(5, 500)
    assert encode(write_folder(tmp_path, spec), row_count(spec), texts) == expected(spec, texts)


def test_a_gguf_key_overrides_the_presets_normaliser(tmp_path, qwen):
    path = write_gguf(tmp_path, gguf_fields(qwen.spec, "qwen35") | {"normalizer.nfc": False})
    assert encode(path, row_count(qwen.spec), SAMPLES) == expected(qwen.spec | {"normalizer": None}, SAMPLES)
