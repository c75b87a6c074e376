"""What a tokenizer's files say about special tokens, and the files that are refused."""

import copy
import json
import shutil
import subprocess

import pytest
from model_files import copy_folder
from paths import DATA, HERON, TINY
from tokenizer_files import (
    BAD_FILE,
    CONTROL,
    LIMIT,
    PADDING_ROWS,
    SAMPLES,
    UNSUPPORTED,
    assert_refused,
    changed,
    encode,
    gguf_fields,
    oracle,
    row_count,
    run_probe,
    specials,
    token_ids,
    train,
    write_folder,
    write_gguf,
)


@pytest.fixture(scope="module")
def qwen():
    return train("qwen2")


@pytest.fixture(scope="module")
def llama():
    return train("llama-bpe")


def test_smollm_specials(smollm):
    assert specials(smollm, 49152) == ("<|im_start|>", "<|im_end|>", False, {"<|im_end|>", "<|endoftext|>"})


def test_llama_adds_bos_from_either_file(tmp_path, llama):
    ids, rows = token_ids(llama), row_count(llama)
    wanted = ("<|begin_of_text|>", "<|eot_id|>", True, {"<|eot_id|>", "<|end_of_text|>"})
    assert specials(write_folder(tmp_path, llama, tokenizer_config={"eos_token": "<|eot_id|>"}), rows) == wanted
    fields = gguf_fields(llama, "llama-bpe") | {"bos_token_id": ids[wanted[0]], "eos_token_id": ids[wanted[1]]}
    assert specials(write_gguf(tmp_path, fields), rows) == wanted
    assert specials(write_gguf(tmp_path, fields | {"add_bos_token": False}), rows)[2] is False


@pytest.mark.parametrize(
    ("family", "pre"),
    [("llama-bpe", "smaug-bpe"), ("llama-bpe", "default"), ("llama-bpe", None), ("qwen2", None), ("qwen35", "default")],
)
def test_a_gguf_whose_converter_did_not_know_the_tokenizer(tmp_path, family, pre):
    spec = train(family)
    path = write_gguf(tmp_path, gguf_fields(spec, pre), family.removesuffix("-bpe"))
    wanted = [encoding.ids for encoding in oracle(spec).encode_batch(SAMPLES, add_special_tokens=False)]
    assert encode(path, row_count(spec), SAMPLES) == wanted


def test_smollm3_takes_no_bos_though_its_pre_tokenizer_is_llamas(tmp_path, llama):
    fields = gguf_fields(llama, "smaug-bpe") | {"bos_token_id": token_ids(llama)["<|begin_of_text|>"]}
    adds_bos = [specials(write_gguf(tmp_path, fields, name), row_count(llama))[2] for name in ("llama", "smollm3")]
    assert adds_bos == [True, False]


VERSION_2 = DATA / "tokenizers-2.0"


@pytest.mark.parametrize("name", ["llama", "qwen35", "embedding", "smollm", "mistral", "gemma3", "bert", "xlm-roberta"])
def test_version_2_gives_the_ids_of_tokenizers_1(name):
    recorded = json.loads((VERSION_2 / name / "ids.json").read_text())
    assert encode(VERSION_2 / name, 320, recorded) == list(recorded.values())


@pytest.mark.parametrize(("name", "older"), [("llama", TINY / "llama"), ("embedding", DATA / "embedding")])
def test_version_2_makes_the_same_gguf(tmp_path, name, older):
    """Which holds the BOS and the closing token too."""
    folder = copy_folder(older / "model", tmp_path / "model")
    shutil.copyfile(VERSION_2 / name / "tokenizer.json", folder / "tokenizer.json")
    for source, output in (older / "model", "1.gguf"), (folder, "2.gguf"):
        subprocess.run([HERON, "quantize", source, tmp_path / output, "F32"], check=True, capture_output=True)
    assert (tmp_path / "1.gguf").read_bytes() == (tmp_path / "2.gguf").read_bytes()


def test_what_only_version_2_can_say(tmp_path):
    spec = json.loads((VERSION_2 / "qwen35/tokenizer.json").read_text())
    spec["added_tokens"].append({"id": 319, "content": "[END]", "special": False, "control": True})
    spec["role_to_token"] = {"eos_token": "[END]"}
    [found] = run_probe(write_folder(tmp_path, spec), 320)
    assert (found["eos"], found["tokens"][319][0]) == (319, CONTROL)
    assert_refused(
        write_folder(tmp_path, spec | {"piece_normalizer": {"type": "PrefixSpace"}}), 320, UNSUPPORTED, "PrefixSpace"
    )

    def ids(syntax):
        split = {"type": "Split", "pattern": {"Regex": {"pattern": "e$", "syntax": syntax}}}
        return encode(write_folder(tmp_path, spec | {"pre_tokenizer": split}), 320, ["he\nhe"])[0]

    he, h, e, newline = (spec["model"]["vocab"][text] for text in ("he", "h", "e", "Ċ"))
    assert (ids("fancy_regex"), ids("oniguruma")) == ([he, newline, h, e], [h, e, newline, h, e])


def test_qwens_separators_end_a_reply(tmp_path, qwen):
    separators = {"<|file_sep|>", "<|repo_name|>", "<|fim_pad|>"}
    added = [
        {"id": row_count(qwen) - 1 - index, "content": text, "special": False} for index, text in enumerate(separators)
    ]
    write_folder(tmp_path, qwen | {"added_tokens": qwen["added_tokens"] + added})
    assert specials(tmp_path, row_count(qwen))[3] == separators | {"<|im_end|>", "<|endoftext|>"}


def test_gguf_ids(tmp_path, qwen):
    ids = token_ids(qwen)
    named = {"bos_token_id": ids["a"], "eos_token_id": ids["b"], "eot_token_id": ids["c"], "eom_token_id": ids["d"]}
    path = write_gguf(tmp_path, gguf_fields(qwen, "qwen2") | named)
    assert specials(path, row_count(qwen)) == ("a", "b", False, {"b", "c", "d", "<|im_end|>", "<|endoftext|>"})


def test_stops_come_from_every_file_of_a_folder(tmp_path, qwen):
    ids = token_ids(qwen)
    write_folder(
        tmp_path,
        qwen,
        tokenizer_config={"bos_token": None, "eos_token": {"content": "<think>"}},
        special_tokens_map={"bos_token": "<|im_start|>", "eos_token": "z"},
        generation_config={"eos_token_id": [ids["a"], ids["b"], 1 << 40]},
        config={"eos_token_id": ids["c"], "text_config": {"eos_token_id": ids["d"]}},
    )
    stops = {"<think>", "a", "b", "c", "d", "<|im_end|>", "<|endoftext|>"}
    assert specials(tmp_path, row_count(qwen)) == ("<|im_start|>", "<think>", False, stops)


def test_tokens_listed_only_in_tokenizer_config(tmp_path, qwen):
    number = row_count(qwen) - 3
    decoder = {token["id"]: token for token in qwen["added_tokens"]} | {number: {"content": "<tts>", "special": True}}
    write_folder(tmp_path, qwen, tokenizer_config={"added_tokens_decoder": decoder})
    found, answer = run_probe(tmp_path, row_count(qwen), ["<tts>"])
    assert (found["size"], found["tokens"][number][0], answer["ids"]) == (number + 1, CONTROL, [number])


def test_padding_in_older_gguf_files(tmp_path, qwen):
    fields = gguf_fields(qwen, "qwen2")
    fields["token_type"][-PADDING_ROWS:] = [4] * PADDING_ROWS
    assert run_probe(write_gguf(tmp_path, fields), row_count(qwen))[0]["size"] == row_count(qwen) - PADDING_ROWS


SPLIT, BYTE_LEVEL = "pre_tokenizer/pretokenizers/0", "pre_tokenizer/pretokenizers/1"


@pytest.mark.parametrize(
    ("place", "value", "code", "words"),
    [
        ("model", None, BAD_FILE, "model.vocab is missing"),
        ("model/type", "WordLevel", UNSUPPORTED, "'WordLevel'"),
        ("model/byte_fallback", True, UNSUPPORTED, "'NFC' normalizer"),
        ("model/end_of_word_suffix", "</w>", UNSUPPORTED, "end_of_word_suffix"),
        ("model/vocab/a", 1 << 40, BAD_FILE, "'a' has id 1099511627776, outside the model's vocabulary"),
        ("model/vocab/a", "7", BAD_FILE, "token 'a' has no whole number"),
        ("model/vocab/a", 0, BAD_FILE, "another token has too"),
        ("model/merges", {}, BAD_FILE, "model.merges"),
        ("model/merges/0", ["zq", "a"], BAD_FILE, "needs the token 'zq'"),
        ("model/merges/0", "z q", BAD_FILE, "needs the token 'zq'"),
        ("model/merges/0", "lonely", BAD_FILE, "'lonely' is not a pair"),
        ("model/merges/0", None, BAD_FILE, "not a pair"),
        ("model/merges/0", [1, 2], BAD_FILE, "needs the token"),
        pytest.param("model/merges/0", ["a" * 5000, "a"], LIMIT, "2048 bytes", id="long merge"),
        ("added_tokens/0/id", -5, BAD_FILE, "outside the model's vocabulary"),
        ("added_tokens/0/id", 5, BAD_FILE, "another token has too"),
        ("added_tokens/0/content", "", BAD_FILE, "is empty"),
        ("added_tokens/0/content", "<think>", BAD_FILE, "'<think>' is listed twice"),
        pytest.param("added_tokens/0/content", "x" * 5000, LIMIT, "2048 bytes", id="long token"),
        ("added_tokens/0", {"id": 0, "content": "!"}, UNSUPPORTED, "takes the place of a byte's token"),
        ("added_tokens/0/single_word", True, UNSUPPORTED, "single_word"),
        ("normalizer", {"type": "Sequence", "normalizers": [{"type": "NFKC"}]}, UNSUPPORTED, "'NFKC'"),
        ("pre_tokenizer", None, UNSUPPORTED, "no ByteLevel"),
        ("pre_tokenizer", {"type": "Metaspace"}, UNSUPPORTED, "'Metaspace'"),
        ("pre_tokenizer/pretokenizers", [{"type": "Digits"}] * 9, LIMIT, "8 passes"),
        ("pre_tokenizer/pretokenizers", [{"type": "ByteLevel"}, {"type": "Digits"}], UNSUPPORTED, "after ByteLevel"),
        (f"{SPLIT}/behavior", "Removed", UNSUPPORTED, "'Removed'"),
        (f"{SPLIT}/pattern", {"String": " "}, UNSUPPORTED, "without a Regex"),
        (f"{SPLIT}/pattern/Regex", "(a", UNSUPPORTED, "does not compile: missing closing parenthesis"),
        (f"{SPLIT}/pattern/Regex", "[a-z&&[^x]]", UNSUPPORTED, "character classes"),
        (f"{BYTE_LEVEL}/add_prefix_space", True, UNSUPPORTED, "add_prefix_space"),
        ("post_processor", {"type": "Reversing"}, UNSUPPORTED, "'Reversing'"),
        ("post_processor", {"type": "BertProcessing", "cls": ["[CLS]", 99999]}, BAD_FILE, "token cls is not"),
        (
            "post_processor",
            {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}]},
            BAD_FILE,
            "<s>",
        ),
    ],
)
def test_bad_tokenizer_json(tmp_path, qwen, place, value, code, words):
    assert_refused(write_folder(tmp_path, changed(qwen, place, value)), row_count(qwen), code, words)


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"model": None}, BAD_FILE, "tokenizer.ggml.model is missing"),
        ({"model": "rwkv"}, UNSUPPORTED, "'rwkv'"),
        ({"pre": None}, BAD_FILE, "tokenizer.ggml.pre is missing"),
        ({"pre": "default"}, UNSUPPORTED, "'default'"),
        ({"pre": "falcon"}, UNSUPPORTED, "'falcon'"),
        ({"normalizer.lowercase": True}, UNSUPPORTED, "lowercase"),
        ({"tokens": None}, BAD_FILE, "tokenizer.ggml.tokens is missing"),
        ({"tokens": [1, 2]}, BAD_FILE, "tokenizer.ggml.tokens"),
        ({"token_type": [1]}, BAD_FILE, "but 1 token types"),
        ({"tokens": ["a", "b"], "token_type": [1, 9]}, BAD_FILE, "unknown type 9"),
        ({"tokens": ["a", "a"], "token_type": [1, 1]}, BAD_FILE, "'a' is listed twice"),
        ({"merges": None}, BAD_FILE, "tokenizer.ggml.merges is missing"),
        ({"merges": ["z q"]}, BAD_FILE, "needs the token 'zq'"),
        ({"eos_token_id": 99999}, BAD_FILE, "eos_token_id is 99999"),
    ],
)
def test_bad_gguf(tmp_path, qwen, changes, code, words):
    assert_refused(write_gguf(tmp_path, gguf_fields(qwen, "qwen2") | changes), row_count(qwen), code, words)


def test_more_tokens_than_the_model_has_rows(tmp_path, qwen):
    for path in write_folder(tmp_path, qwen), write_gguf(tmp_path, gguf_fields(qwen, "qwen2")):
        assert_refused(path, 1000, BAD_FILE, "outside the model's vocabulary of 1000")


def test_missing_and_damaged_files(tmp_path, qwen):
    rows = row_count(qwen)
    assert_refused(tmp_path, rows, BAD_FILE, "tokenizer.json is missing")
    (tmp_path / "tokenizer.model").write_bytes(b"\n\x0e")
    assert_refused(tmp_path, rows, UNSUPPORTED, "only as tokenizer.model, and heron reads tokenizer.json")
    (tmp_path / "tokenizer.json").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\n")
    assert_refused(tmp_path, rows, BAD_FILE, "tokenizer.json is a Git LFS pointer")
    (tmp_path / "tokenizer.json").write_text(json.dumps(qwen)[:5000])
    assert "tokenizer.json: invalid JSON" in run_probe(tmp_path, rows)[0]["error"]
    (write_folder(tmp_path, qwen) / "tokenizer_config.json").write_text("{")
    assert "tokenizer_config.json: invalid JSON" in run_probe(tmp_path, rows)[0]["error"]


def test_a_pattern_that_backtracks_without_end_gives_up(tmp_path, qwen):
    spec = copy.deepcopy(qwen)
    spec["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = r"(a|aa)+\d"
    _, answer = run_probe(write_folder(tmp_path, spec), row_count(spec), ["a" * 100])
    assert answer["code"] == LIMIT
    assert "split pattern" in answer["error"]
