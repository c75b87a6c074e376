"""SentencePiece, WordPiece and Unigram: folders against the tokenizers library, and GGUF against sentencepiece."""

import base64
import functools
import io
import json
import random
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceNormalizer, SentencePieceProcessor, SentencePieceTrainer
from tokenizer_files import (
    AUTHOR,
    BAD_FILE,
    CONTROL,
    LIMIT,
    MARKER,
    SAMPLES,
    TEXT,
    UNSUPPORTED,
    USER,
    assert_refused,
    changed,
    encode,
    oracle,
    random_texts,
    row_count,
    run_probe,
    save,
    specials,
    token_ids,
    write_folder,
    write_gguf,
)
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

MEGABYTE = 1 << 20
CORPUS = SAMPLES * 4 + random_texts(0, 2000) + [character * 40 for character in "a 7!"] * 8
FRAMED = [
    "<s>[INST] Hi [/INST]  there</s><s>x </s> y<s>",
    " <s> <mask>  a  <mask>b [CLS] [MASK]s [SEP]",
    "<start_of_turn>user\n\n<td>a</td>   b\n\n\n<end_of_turn>\n",
]
ODD = ["▁a ▁▁b▁", "a▁ b", "İ ΟΔΟΣ ǅ ﬁ ＜ ①", "x" * 100 + " " + "x" * 101, "\ue000a\ufffdb", "a$b+c^d~e«f»"]
TEXTS = SAMPLES + [unicodedata.normalize("NFD", text) for text in SAMPLES] + ODD + random_texts(1, 1500)

GEMMA_TURNS = ["<start_of_turn>", "<end_of_turn>"]
GEMMA_WORDS = ["\n", "\n\n", "▁▁", "▁▁▁", "<td>", "</td>"]
SPACE = normalizers.Replace(" ", "▁")


@functools.cache
def trained(name):
    settings = {
        "llama": {"model_type": "bpe"},
        "gemma": {"model_type": "bpe", "add_dummy_prefix": False, "user_defined_symbols": GEMMA_WORDS},
        "unigram": {"model_type": "unigram", "normalization_rule_name": "nmt_nfkc", "character_coverage": 0.995},
    }[name]
    if name != "unigram":
        settings |= {
            "byte_fallback": True,
            "normalization_rule_name": "identity",
            "remove_extra_whitespaces": False,
            "allow_whitespace_only_pieces": True,
            "character_coverage": 0.99,
            "control_symbols": GEMMA_TURNS if name == "gemma" else ["[INST]", "[/INST]"],
        }
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_writer=model, vocab_size=1000, num_threads=1, minloglevel=2, **settings
    )
    return SentencePieceProcessor(model_proto=model.getvalue())


def pieces(model):
    return [model.id_to_piece(number) for number in range(len(model))]


def control_pieces(model):
    return [piece for number, piece in enumerate(pieces(model)) if model.is_control(number) or model.is_unknown(number)]


@functools.cache
def published(name):
    spec = json.loads(Path(hf_hub_download(name, "tokenizer.json")).read_text())
    return spec | {"padding": None, "truncation": None}


def charsmap():
    """SentencePiece's table for nmt_nfkc: field 2 of the model's normaliser settings, which follows their name."""
    _, field = trained("unigram").serialized_model_proto().split(b"nmt_nfkc\x12")
    length = field[0] & 0x7F | (field[1] & 0x7F) << 7 | field[2] << 14  # a varint of three bytes
    return field[3 : 3 + length]


def gguf_fields(name):
    """By the conventions of llama.cpp's converter."""
    model = trained(name)
    words = GEMMA_WORDS if name == "gemma" else []

    def type_of(number):
        tests = {2: model.is_unknown, 3: model.is_control, 6: model.is_byte}
        usual = 4 if model.id_to_piece(number) in words else 1
        return next((value for value, test in tests.items() if test(number)), usual)

    fields = {
        "model": "llama",
        "pre": "default",
        "tokens": [piece.replace("▁", " ") if piece in words else piece for piece in pieces(model)],
        "scores": [model.get_score(number) for number in range(len(model))],
        "token_type": [type_of(number) for number in range(len(model))],
    }
    unigram = {"model": "t5", "add_space_prefix": True, "remove_extra_whitespaces": True}
    if name == "unigram":
        return fields | unigram | {"precompiled_charsmap": charsmap()}
    return fields | ({"add_space_prefix": False} if name == "gemma" else {})


def finished(tokenizer, template, special):
    tokenizer.add_special_tokens(special)
    framing = [(text, tokenizer.token_to_id(text)) for text in template.split() if text != "$A"]
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=framing)
    return json.loads(tokenizer.to_str())


def bpe_spec(name, normalizer, pre_tokenizer):
    """Its merges are every way to make a piece from two, in order of score."""
    model = trained(name)
    ids = {piece: number for number, piece in enumerate(pieces(model))}
    made = sorted(ids.keys() - control_pieces(model), key=lambda piece: (-model.get_score(ids[piece]), ids[piece]))
    pairs = [(piece[:at], piece[at:]) for piece in made for at in range(1, len(piece))]
    merges = [(left, right) for left, right in pairs if left in ids and right in ids]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    if name == "gemma":
        tokenizer.add_tokens([AddedToken(word, normalized=False) for word in GEMMA_WORDS])
    return finished(tokenizer, "<s> $A", control_pieces(model))


def unigram_spec(steps, pre_tokenizer):
    model = trained("unigram")
    tokenizer = Tokenizer(models.Unigram([(piece, model.get_score(at)) for at, piece in enumerate(pieces(model))], 0))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Precompiled(charsmap()), *steps])
    tokenizer.pre_tokenizer = pre_tokenizer
    return finished(tokenizer, "<s> $A </s>", [*control_pieces(model), AddedToken("<mask>", lstrip=True, special=True)])


def wordpiece_spec(**settings):
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(**settings)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordPieceTrainer(vocab_size=1500, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.decoder = decoders.WordPiece()
    return finished(tokenizer, "[CLS] $A [SEP]", special)


def metaspace(scheme, split=False):
    return pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)


COLLAPSE = normalizers.Replace(Regex(" {2,}"), " ")
BY_WORDS = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), metaspace("always", split=True)])
FORMS = {
    "bpe-prepend": lambda: bpe_spec("llama", normalizers.Sequence([normalizers.Prepend("▁"), SPACE]), None),
    "bpe-first": lambda: bpe_spec("llama", None, metaspace("first")),
    "bpe-always": lambda: bpe_spec("llama", None, metaspace("always")),
    "bpe-split": lambda: bpe_spec("llama", None, metaspace("never", split=True)),
    "bpe-gemma": lambda: bpe_spec("gemma", SPACE, pre_tokenizers.Split(" ", "merged_with_previous")),
    "wordpiece-uncased": wordpiece_spec,
    "wordpiece-cased": lambda: wordpiece_spec(lowercase=False),
    "wordpiece-accents": lambda: wordpiece_spec(strip_accents=False),
    "wordpiece-raw": lambda: wordpiece_spec(clean_text=False, handle_chinese_chars=False),
    "unigram-words": lambda: unigram_spec([], BY_WORDS),
    "unigram-collapse": lambda: unigram_spec([COLLAPSE], metaspace("always", split=True)),
    "unigram-plain": lambda: unigram_spec([], metaspace("first")),
    "all-MiniLM": lambda: published("sentence-transformers/all-MiniLM-L6-v2"),
    "bert-cased": lambda: published("google-bert/bert-base-cased"),
    "roberta": lambda: published("FacebookAI/roberta-base"),
    "xlm-roberta": lambda: published("FacebookAI/xlm-roberta-base"),
    "SmolLM3": lambda: published("HuggingFaceTB/SmolLM3-3B"),
}


@functools.cache
def form(name):
    return FORMS[name]()


def expected(spec, texts):
    return [encoding.ids for encoding in oracle(spec).encode_batch(texts, add_special_tokens=False)]


def assert_equal_ids(texts, found, wanted):
    for text, ids, other in zip(texts, found, wanted, strict=True):
        assert ids == other, ascii(text)


def comparable(name, texts):
    """tokenizers applies a character map grapheme by grapheme, which drops some marks and leaves others uncomposed.
    heron applies it as SentencePiece does, so only the texts on which those two agree have an oracle here."""
    if not name.startswith(("unigram", "xlm")):
        return texts
    if name == "xlm-roberta":
        rules = {"model_file": hf_hub_download("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")}
        theirs = normalizers.Precompiled(base64.b64decode(form(name)["normalizer"]["precompiled_charsmap"]))
    else:
        rules, theirs = {"rule_name": "nmt_nfkc"}, normalizers.Precompiled(charsmap())
    original = SentencePieceNormalizer(
        **rules, add_dummy_prefix=False, escape_whitespaces=False, remove_extra_whitespaces=False
    )
    kept = [text for text in texts if theirs.normalize_str(text) == original.normalize(text)]
    assert len(kept) > len(texts) / 2
    return kept


@pytest.mark.parametrize("name", FORMS)
def test_a_folder_gives_the_ids_of_tokenizers(tmp_path, name):
    spec, texts = form(name), comparable(name, TEXTS + FRAMED)
    assert_equal_ids(texts, encode(write_folder(tmp_path, spec), row_count(spec), texts), expected(spec, texts))


@pytest.mark.parametrize("name", ["llama", "gemma", "unigram"])
def test_a_gguf_gives_the_ids_and_the_text_of_sentencepiece(tmp_path, name):
    model = trained(name)
    description, *answers = run_probe(write_gguf(tmp_path, gguf_fields(name)), len(model), TEXTS)
    assert_equal_ids(TEXTS, [answer["ids"] for answer in answers], model.encode(TEXTS))
    known = [answer for answer in answers if model.unk_id() not in answer["ids"]]
    assert len(known) > 100
    assert [decoded(description, answer) for answer in known] == [model.decode(answer["ids"]) for answer in known]


def decoded(description, answer):
    spelled = b"".join(bytes.fromhex(description["tokens"][number][2]) for number in answer["ids"])
    return spelled[answer["prefix_bytes"] :].decode()


def test_wordpiece_decodes_as_tokenizers_does(tmp_path):
    spec = changed(form("wordpiece-cased"), "decoder/cleanup", False)
    description, *answers = run_probe(write_folder(tmp_path, spec), row_count(spec), TEXTS)
    known = [answer for answer in answers if description["unknown"] not in answer["ids"]]
    assert len(known) > 100
    assert [decoded(description, answer) for answer in known] == oracle(spec).decode_batch([a["ids"] for a in known])


@pytest.mark.parametrize("name", ["all-MiniLM", "bert-cased"])
def test_wordpiece_from_a_gguf(tmp_path, name):
    """Older files name no normaliser, and are uncased."""
    spec = form(name)
    special = {token["content"] for token in spec["added_tokens"]}
    texts = sorted(token_ids(spec), key=token_ids(spec).get)
    fields = {
        "model": "bert",
        "tokens": [text if text in special else text[2:] if text[:2] == "##" else "▁" + text for text in texts],
        "token_type": [3 if text in special else 1 for text in texts],
        "normalizer.lowercase": False if name == "bert-cased" else None,
    }
    description, *answers = run_probe(write_gguf(tmp_path, fields), len(texts), TEXTS + FRAMED)
    assert_equal_ids(TEXTS + FRAMED, [answer["ids"] for answer in answers], expected(spec, TEXTS + FRAMED))
    assert [description[key] for key in ("adds_bos", "bos", "closing", "unknown")] == [1, 101, 102, 100]


@pytest.mark.parametrize(
    "name", [name for name in FORMS if name not in ("bpe-split", "wordpiece-raw", "unigram-collapse", "xlm-roberta")]
)
def test_a_saved_gguf_is_the_same_tokenizer(tmp_path, name):
    spec = form(name)
    # GGUF has no lstrip, and strips only U+0020 from words. Gemma's runs of spaces are cut as SentencePiece cuts them.
    odd = {
        "bpe-gemma": ["    ", "▁"],
        "unigram-words": ["\x85", "▁"],
        "unigram-plain": ["<mask>"],
        "roberta": ["<mask>"],
    }
    texts = [text for text in TEXTS + FRAMED if not any(part in text for part in odd.get(name, []))]
    folder, rows = write_folder(tmp_path, spec), row_count(spec)
    (before, *wanted), (after, *found) = (
        run_probe(path, rows, texts) for path in (folder, save(folder, rows, tmp_path / "saved.gguf"))
    )
    assert_equal_ids(texts, [answer["ids"] for answer in found], [answer["ids"] for answer in wanted])
    assert [(kind, text) for kind, _, text in after["tokens"]] == [(kind, text) for kind, _, text in before["tokens"]]
    framed = oracle(spec).encode("").ids
    for description in before, after:
        opening = [description["bos"]] if description["adds_bos"] else []
        assert opening + [description["closing"]] * (description["closing"] >= 0) == framed


@pytest.mark.parametrize(
    ("name", "place", "value", "words"),
    [
        ("bpe-first", "pre_tokenizer/split", True, "splits text before BPE"),
        ("bpe-first", "added_tokens/1/rstrip", True, "rstrip on added token '<s>'"),
        ("wordpiece-cased", "normalizer/clean_text", False, "without clean_text"),
        ("wordpiece-cased", "model/max_input_chars_per_word", 7, "other than 100"),
        ("wordpiece-cased", "post_processor", None, "without a token at each end"),
    ],
)
def test_what_a_gguf_cannot_describe_is_not_saved(tmp_path, name, place, value, words):
    spec = changed(form(name), place, value)
    assert_refused(write_folder(tmp_path, spec), row_count(spec), UNSUPPORTED, words, save_as=tmp_path / "saved.gguf")


def long_texts():
    rng = random.Random(6)
    alphabets = [" ", "a", "ae", "etaoinshr", " \n\t", "é中a🦙", "\U0001d54fa\u0301", "ぬ" * 500 + "a"]
    return ["".join(rng.choices(alphabet, k=length)) for alphabet in alphabets for length in (8192, 8193, 30_001)]


def test_long_words_equal_the_oracles(tmp_path):
    """BPE merges them a window at a time, and a window may end inside a character."""
    texts, spec = long_texts(), form("bpe-prepend")
    assert encode(write_folder(tmp_path, spec), row_count(spec), texts) == expected(spec, texts)
    assert encode(write_gguf(tmp_path, gguf_fields("llama")), 1000, texts) == trained("llama").encode(texts)
    texts, spec = comparable("unigram", texts), form("unigram-words")
    assert encode(write_folder(tmp_path, spec), row_count(spec), texts) == expected(spec, texts)


@pytest.mark.parametrize("name", ["llama", "gemma", "unigram"])
def test_megabyte_runs(tmp_path, name):
    """Quadratic work on any of these would take hours."""
    units = ["a", "中", "<start_of_", "7!"] + ([] if name == "unigram" else [" ", "\U0001d54f"])
    texts = [unit * (MEGABYTE // len(unit.encode())) + "e" for unit in units]
    description, *answers = run_probe(write_gguf(tmp_path, gguf_fields(name)), 1000, texts)
    assert [decoded(description, answer) == text for answer, text in zip(answers, texts, strict=True)] == [True] * len(
        texts
    )


def test_megabyte_runs_of_wordpiece(tmp_path):
    spec = form("wordpiece-uncased")
    ids = token_ids(spec)
    found = encode(write_folder(tmp_path, spec), row_count(spec), [unit * MEGABYTE for unit in "a! \u0301"])
    assert found == [[ids["[UNK]"]], [ids["!"]] * MEGABYTE, [], []]


def test_equal_scores_merge_from_the_left(tmp_path):
    """As in Llama 2's vocabulary, whose runs of spaces all score the same."""
    fields = gguf_fields("llama")
    fields["tokens"][-3:], fields["scores"][-3:] = ["\x01\x02", "\x02\x03", "\x03\x01"], [-1e9] * 3
    [ids] = encode(write_gguf(tmp_path, fields | {"add_space_prefix": False}), 1000, ["\x03\x01\x02\x03"])
    assert ids == [999, 998]


def test_a_gguf_converted_without_scores(tmp_path):
    fields = gguf_fields("llama") | {"scores": [-1000.0] * 1000}
    assert_equal_ids(TEXTS, encode(write_gguf(tmp_path, fields), 1000, TEXTS), trained("llama").encode(TEXTS))


@pytest.mark.parametrize("name", ["bpe-prepend", "bpe-gemma", "wordpiece-cased", "unigram-words"])
def test_users_text_yields_no_control_token(tmp_path, name):
    """Nor where it spells one after normalising, as full-width brackets do. In tokenizers, those become one."""
    spec, texts = form(name), FRAMED + ODD + ["[ＣＬＳ] [C\u200bLS] ＜/s＞"]
    description, *answers = run_probe(write_folder(tmp_path, spec), row_count(spec), [[(t, USER)] for t in texts])
    ids = {number for answer in answers for number in answer["ids"]} - {description["unknown"]}
    assert {description["tokens"][number][0] for number in ids} == {TEXT}


def test_users_write_gemmas_added_words(tmp_path):
    texts = ["a\n\nb   c<td>d</td><end_of_turn>"]
    wanted, parts = trained("gemma").encode(texts), [[(texts[0], USER)]]
    assert {"\n\n", "▁▁▁", "<td>"} <= set(trained("gemma").id_to_piece(wanted[0]))
    assert encode(write_folder(tmp_path, form("bpe-gemma")), 1000, parts) == wanted
    assert encode(write_gguf(tmp_path, gguf_fields("gemma")), 1000, parts) == wanted


@pytest.mark.parametrize("stated_type", [1, 3, 4])
def test_gemmas_turns_are_control_tokens_whatever_the_file_says(tmp_path, stated_type):
    fields = gguf_fields("gemma")
    end = fields["tokens"].index("<end_of_turn>")
    fields["token_type"][end] = stated_type
    path = write_gguf(tmp_path, fields)
    assert specials(path, 1000) == ("<s>", "</s>", True, {"</s>", "<end_of_turn>"})
    description, template, author = run_probe(path, 1000, ["<end_of_turn>", [("<end_of_turn>", AUTHOR)]])
    assert (description["tokens"][end][0], template["ids"], end in author["ids"]) == (CONTROL, [end], False)


def with_added(spec, tokens):
    tokenizer = oracle(spec)
    tokenizer.add_tokens(tokens)
    return json.loads(tokenizer.to_str())


@pytest.mark.parametrize("name", ["bpe-prepend", "bpe-first", "wordpiece-uncased", "unigram-words"])
def test_tokens_added_by_a_fine_tune(tmp_path, name):
    added = [
        AddedToken("Heron", normalized=True),
        AddedToken("egret", normalized=False),
        AddedToken("<think>", normalized=False),
        AddedToken("[gap]", normalized=False, lstrip=True, rstrip=True),
    ]
    spec = with_added(form(name), added)
    texts = ["Heron HERON aHeron Héron, egrets EGRET", "a <think>b \u3000[gap]\n c[gap]", "egret a"]
    description, *answers = run_probe(write_folder(tmp_path, spec), row_count(spec), texts)
    assert [answer["ids"] for answer in answers] == expected(spec, texts)
    kinds = [description["tokens"][token_ids(spec)[token.content]][0] for token in added]
    assert kinds == [TEXT, TEXT, MARKER, MARKER]


def test_wordpieces_added_tokens_are_saved(tmp_path):
    spec = with_added(form("wordpiece-uncased"), [AddedToken("Heron"), AddedToken("<think>", normalized=False)])
    texts, rows = ["a HERONs, heron<think>b"], row_count(spec)
    assert encode(save(write_folder(tmp_path, spec), rows, tmp_path / "saved.gguf"), rows, texts) == expected(
        spec, texts
    )


def test_an_added_token_with_no_row_is_text(tmp_path):
    """Gemma 3 1B lists <image_soft_token> one past its embedding."""
    spec = form("bpe-gemma")
    folder = write_folder(tmp_path, with_added(spec, [AddedToken("<image>", special=True)]))
    assert encode(folder, 1000, ["a<image>"]) == expected(spec, ["a<image>"])


def encoded_map(data):
    return base64.b64encode(data).decode()


CHARSMAP = "normalizer/normalizers/0/precompiled_charsmap"


@pytest.mark.parametrize(
    ("name", "place", "value", "code", "words"),
    [
        ("bpe-first", "pre_tokenizer", None, UNSUPPORTED, "turns spaces into U+2581"),
        ("bpe-first", "pre_tokenizer", {"type": "ByteLevel"}, UNSUPPORTED, "'ByteLevel'"),
        ("bpe-first", "pre_tokenizer/replacement", "_", UNSUPPORTED, "replacement '_'"),
        ("bpe-first", "pre_tokenizer/prepend_scheme", "last", UNSUPPORTED, "'last'"),
        ("bpe-first", "model/ignore_merges", True, UNSUPPORTED, "ignore_merges"),
        ("bpe-gemma", "pre_tokenizer/pattern", {"String": "\n"}, UNSUPPORTED, "this Split"),
        ("bpe-gemma", "normalizer/content", "_", UNSUPPORTED, "this 'Replace' normalizer"),
        ("wordpiece-cased", "model/unk_token", "[?]", BAD_FILE, "unknown token"),
        ("wordpiece-cased", "model/continuing_subword_prefix", "@@", UNSUPPORTED, "'@@'"),
        ("wordpiece-cased", "normalizer", {"type": "NFKC"}, UNSUPPORTED, "'NFKC'"),
        ("wordpiece-cased", "pre_tokenizer", None, UNSUPPORTED, "without a BertPreTokenizer"),
        ("unigram-words", "model/unk_id", None, BAD_FILE, "unknown token"),
        ("unigram-words", "model/byte_fallback", True, UNSUPPORTED, "'Unigram' with byte_fallback"),
        ("unigram-words", "model/vocab/5", "a", BAD_FILE, "token 5 of model.vocab"),
        ("unigram-words", "pre_tokenizer/pretokenizers/1/prepend_scheme", "never", UNSUPPORTED, "WhitespaceSplit"),
        ("unigram-words", CHARSMAP, "?", BAD_FILE, "not base64"),
        ("unigram-words", CHARSMAP, encoded_map(b"\xff\xff\xff\xffa\0"), BAD_FILE, "charsmap is damaged"),
        ("unigram-words", CHARSMAP, encoded_map(b"\0\0\0\0\xff\0"), BAD_FILE, "charsmap is damaged"),
        ("unigram-words", CHARSMAP, encoded_map(bytes(4) + b"a" * 65 + b"\0"), LIMIT, "64 bytes"),
        ("unigram-collapse", "normalizer/normalizers/1/content", "", UNSUPPORTED, "this 'Replace' normalizer"),
    ],
)
def test_bad_tokenizer_json(tmp_path, name, place, value, code, words):
    assert_refused(write_folder(tmp_path, changed(form(name), place, value)), row_count(form(name)), code, words)


@pytest.mark.parametrize(
    ("name", "place", "value", "code", "words"),
    [
        ("llama", "scores", None, BAD_FILE, "tokenizer.ggml.scores is missing"),
        ("llama", "scores", [0.0], BAD_FILE, "1000 tokens but 1 scores"),
        ("llama", "token_type/6", 5, UNSUPPORTED, "there is no token <0x01>"),
        ("unigram", "scores", ["a"], BAD_FILE, "tokenizer.ggml.scores has type string"),
        ("unigram", "precompiled_charsmap", [1, 2], BAD_FILE, "wider than a byte"),
        ("unigram", "unknown_token_id", 1000, BAD_FILE, "unknown_token_id is 1000"),
    ],
)
def test_bad_gguf(tmp_path, name, place, value, code, words):
    assert_refused(write_gguf(tmp_path, changed(gguf_fields(name), place, value)), 1000, code, words)
