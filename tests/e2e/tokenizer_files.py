"""Trains small tokenizers shaped like published ones, writes them as either kind of file, and drives the probe."""

import copy
import json
import random
import subprocess
from pathlib import Path

import gguf
from paths import probe
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

TEXT, MARKER, CONTROL, UNUSED = range(4)
TEMPLATE, AUTHOR, USER = range(3)
INVALID, BAD_FILE, UNSUPPORTED, LIMIT = range(1, 5)
PADDING_ROWS = 7

# As the models' own tokenizer.json files have them.
PATTERNS = {
    "qwen2": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "qwen35": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "llama-bpe": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "tekken": r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
}

SAMPLES = [
    "",
    "Hello, world! It's 2024; I'LL say they'Re 1234567 strong, isn'ſ it? 'tis ''s",
    "Größere Bäume, l'été à Besançon, ¿señor? Tiếng Việt rất đẹp. İstanbul'da ılık.",
    "Съешь же ещё этих мягких булок. Γειά σου κόσμε; שָׁלוֹם עוֹלָם مَرْحَبًا بِالْعَالَم ١٢٣٤",
    "你好，世界！我想在apple工作1314151天～　こんにちは、がぎぐ。안녕하세요 한글 Ⅻ ½ ²³",
    "नमस्ते दुनिया, क्षत्रिय १२३ สวัสดีครับ น้ำ កាន់តែពិសេសអាច தமிழ் বাংলা",
    "re\u0301sume\u0301 A\u030a \u212b \u2126 q\u0307\u0323 o\u0323\u0302\u0301 \u0301x \u0958 \u0344 <\u0338 \u1f82",
    "\u1112\u1161\u11ab\u1100\u1173\u11af 가\u11a7 \u1100\u1161\u11a7\u11a8 か\u3099 \u0b47\u0b3e \u0f73\u0f71",
    "🦙 👩‍👩‍👧‍👦 🇳🇴 👍🏽 ❤️ 1️⃣ 😶‍🌫️ \U0001d54f \U00020000 \U0010ffff \ufffd",
    'int main(void) {\n\tfor (size_t i = 0; i <= 0x1F; i++)\r\n        printf("%d\\n", a->b[i]);\n}\n\n\n',
    "def f(x):\n    return {'a': x**2}  # note\n  \n\n   1.5e-10  7\n",
    '<|im_start|>assistant\n<think>\nHm.\n</think>\n\n<tool_call>\n{"name": "add", "arguments": {"a": 12}}\n'
    "</tool_call><|im_end|>\n<|im_start|><|im_start|>user <|im_end|> <|im_end <<think>> <|endoftext|>",
    "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|><repo_name>",
    " ",
    "  a   b \t\tc \n \n  \r\n\r d\x0b\x0c\x1c\x85\xa0\u1680\u2003\u2028\u2029\u202f\u3000e   ",
    "a\u180e\u180eb  \u180e \u180e\u180e! \u200b\u200b \ufeff\xad nul\0\0byte \x04\x06\x13\x7f t\x04he",
]

FRAGMENTS = [
    *"aaabeehinorstSTLz      \n\n\r\t''..,!-_<>|/{}\"0012399",
    *"éßſ\u212a中文あ한\u1100\u1161\u11a8कि्ก้٣²\u0301\u0301\u0323\u0327\u0338\u05b0\xa0\u180e\u2003\u3000\x85\0\x04🦙\u200d",
    *["'s", "'LL", "'re", " the", "ing", "\r\n", "    ", "<think>", "</think>", "<|im_end|>", "<|eot_id|>", "<|im_"],
]


def random_texts(seed, count):
    chance = random.Random(seed)
    return ["".join(chance.choices(FRAGMENTS, k=chance.randint(1, 40))) for _ in range(count)]


def train(pre):
    """The contents of a tokenizer.json."""
    tokenizer = Tokenizer(models.BPE())
    # Trained without the split, so that merges cross its boundaries and a wrong cut changes the ids.
    tokenizer.pre_tokenizer = byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(vocab_size=3000, initial_alphabet=byte_level.alphabet(), show_progress=False)
    runs = [character * 64 for character in "a \n7!\u0301"]
    tokenizer.train_from_iterator(SAMPLES * 4 + runs * 4 + random_texts(0, 3000), trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(PATTERNS[pre]), "isolated"), byte_level]
    )
    tokenizer.decoder = decoders.ByteLevel()
    if pre in ("llama-bpe", "tekken"):
        return finish_as_llama(tokenizer)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    markers = ["<|fim_prefix|>", "<tool_call>", "</tool_call>", "<think>", "</think>"]
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in markers])
    return json.loads(tokenizer.to_str())


def finish_as_llama(tokenizer):
    bos = "<|begin_of_text|>"
    tokenizer.add_special_tokens([bos, "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"])
    template = processors.TemplateProcessing(f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    spec = json.loads(tokenizer.to_str())
    spec["model"]["ignore_merges"] = True
    del spec["model"]["merges"][::5]  # so that some tokens can only be found whole
    return spec


def oracle(spec):
    return Tokenizer.from_str(json.dumps(spec))


def token_ids(spec):
    vocab = spec["model"]["vocab"]
    pieces = vocab if isinstance(vocab, dict) else {piece: number for number, (piece, _) in enumerate(vocab)}
    return pieces | {token["content"]: token["id"] for token in spec["added_tokens"]}


def row_count(spec):
    return max(token_ids(spec).values()) + 1 + PADDING_ROWS


def write_folder(folder, spec, **other_files):
    for name, contents in {"tokenizer": spec, **other_files}.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))
    return folder


def gguf_fields(spec, pre):
    """The tokenizer.ggml.* keys, by the conventions of llama.cpp's converter."""
    texts = {number: text for text, number in token_ids(spec).items()}
    added = {
        token["id"]: 3 if token["special"] or token["content"][:2] == "<|" else 4 for token in spec["added_tokens"]
    }
    rows = range(row_count(spec))
    return {
        "model": "gpt2",
        "pre": pre,
        "tokens": [texts.get(number, f"[PAD{number}]") for number in rows],
        "token_type": [added.get(number, 1 if number in texts else 5) for number in rows],
        "merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in spec["model"]["merges"]],
    }


def write_gguf(folder, fields, architecture="llama"):
    """A field that is None is left out."""
    writer = gguf.GGUFWriter(folder / "vocabulary.gguf", architecture)
    for name, value in fields.items():
        if isinstance(value, bytes):
            writer.add_array(f"tokenizer.ggml.{name}", value)
        elif value is not None:
            writer.add_key_value(f"tokenizer.ggml.{name}", value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return folder / "vocabulary.gguf"


def run_probe(path: Path, rows, texts=(), save_as=None):
    """The vocabulary's description, then an answer for each text: a string, bytes, or (string, origin) parts."""
    lines = []
    for text in texts:
        if isinstance(text, list):
            origins = b"".join(bytes([origin]) * len(part.encode()) for part, origin in text)
            lines.append("".join(part for part, _ in text).encode().hex() + " " + origins.hex() + "\n")
        else:
            lines.append((text if isinstance(text, bytes) else text.encode()).hex() + "\n")
    command = [probe("tokenize"), path, str(rows), *([save_as] if save_as else [])]
    output = subprocess.run(command, input="".join(lines).encode(), stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def save(path, rows, output):
    """Has heron write the tokenizer as a GGUF."""
    [description] = run_probe(path, rows, save_as=output)
    assert "error" not in description, description
    return output


def specials(path, rows):
    """BOS, EOS, whether BOS is added, and the set of stop tokens, as text."""
    [found] = run_probe(path, rows)
    texts = {number: bytes.fromhex(text).decode(errors="replace") for number, (*_, text) in enumerate(found["tokens"])}
    stops = {texts[number] for number, (_, stop, _) in enumerate(found["tokens"]) if stop}
    return texts.get(found["bos"]), texts.get(found["eos"]), bool(found["adds_bos"]), stops


def assert_refused(path, rows, code, words, save_as=None):
    [answer] = run_probe(path, rows, save_as=save_as)
    assert words in answer.get("error", "it loaded")
    assert answer["code"] == code


def changed(spec, place, value):
    """A copy with the value at a path such as model/merges/0."""
    node = spec = copy.deepcopy(spec)
    *parents, last = (int(key) if key.isdigit() else key for key in place.split("/"))
    for key in parents:
        node = node[key]
    node[last] = value
    return spec


def encode(path, rows, texts):
    description, *answers = run_probe(path, rows, texts)
    assert "error" not in description, description
    return [answer.get("ids", answer) for answer in answers]
