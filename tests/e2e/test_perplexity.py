"""heron perplexity against the same sums in NumPy, over logits that test_logits.py holds to transformers."""

import re
import struct
import subprocess

import numpy as np
import pytest
from paths import HERON, MINI, TINY
from test_logits import log_softmax, logits
from tokenizers import Tokenizer

CHUNK = 150  # its 74 predictions take two steps
CHUNKS = 3
VOCABULARY = 320
TEXT = "Größe <|im_end|> " + " ".join(f"The heron stands in pool {number**3}, and waits." for number in range(30))


def run(*arguments):
    return subprocess.run([HERON, "perplexity", *map(str, arguments)], capture_output=True, text=True)


def figures(*arguments):
    result = run(*arguments)
    assert result.returncode == 0, result.stderr
    lines = [re.split(r"  +", line) for line in result.stdout.splitlines()]
    return {label: [float(number) for number in value.rstrip("%").split("+/-")] for label, value in lines}


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text").write_text(TEXT + "\n")
    return ["-f", tmp_path / "text", "-c", CHUNK, "--chunks", CHUNKS]


def chunks_of(family):
    tokenizer = Tokenizer.from_file(str(TINY / family / "model" / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    return np.array(tokenizer.encode(TEXT).ids[: CHUNKS * CHUNK]).reshape(CHUNKS, CHUNK)


def predictions(family, *flags):
    """Log-probabilities at each scored position, and those of the tokens that follow."""
    chunks = chunks_of(family)
    if family == "llama":
        chunks[:, 0] = chunks[0, 0]  # BOS
    rows = [logits(TINY / family / "model", chunk, *flags)[CHUNK // 2 : -1] for chunk in chunks]
    scored = log_softmax(np.concatenate(rows))
    return scored, scored[np.arange(len(scored)), chunks[:, CHUNK // 2 + 1 :].ravel()]


def with_error(values):
    return np.array([values.mean(), values.std(ddof=1) / len(values) ** 0.5])


def perplexity(chosen):
    mean, error = with_error(-chosen)
    return np.exp(mean) * np.array([1, error])


@pytest.mark.parametrize("family", ["llama", "qwen35"])
def test_figures(family, text):
    model = TINY / family / "model"
    (exact, exact_chosen), (rough, rough_chosen) = predictions(family), predictions(family, "--quant", "Q4_0")
    assert figures(model, *text) == {
        "tokens scored": [CHUNKS * 74],
        "perplexity": pytest.approx(perplexity(exact_chosen), rel=1e-5),
    }
    assert figures(model, "--quant", "Q4_0", "--reference", model, *text) == {
        "tokens scored": [CHUNKS * 74],
        "perplexity": pytest.approx(perplexity(rough_chosen), rel=1e-5),
        "reference perplexity": pytest.approx(perplexity(exact_chosen), rel=1e-5),
        # Tokens below e^-16 are left out.
        "KL divergence": pytest.approx(with_error((np.exp(exact) * (exact - rough) * (exact > -16)).sum(1)), abs=1e-6),
        "same best token": pytest.approx([100 * np.mean(exact.argmax(1) == rough.argmax(1))], abs=0.01),
    }


def test_saved_logits_have_llama_perplexitys_form(text, tmp_path):
    model, saved = TINY / "llama" / "model", tmp_path / "saved"
    figures(model, *text, "--kl-divergence-base", saved)
    header = struct.pack("<8s3i", b"_logits_", CHUNK, VOCABULARY, CHUNKS) + chunks_of("llama").astype("<i4").tobytes()
    assert saved.read_bytes().startswith(header)
    records = np.fromfile(saved, [("step", "<f4"), ("least", "<f4"), ("codes", "<u2", VOCABULARY)], offset=len(header))
    exact, _ = predictions("llama")
    restored = records["least"][:, None] + records["step"][:, None] * records["codes"]
    np.testing.assert_allclose(restored, np.maximum(exact, exact.max(1, keepdims=True) - 16), atol=16 / 65535)

    live = figures(model, "--quant", "Q4_0", "--reference", model, *text)
    read = figures("-m", model, "--quant", "Q4_0", "--kl-divergence-base", saved, "--kl-divergence")
    assert read["perplexity"] == live["perplexity"]
    assert read["KL divergence"] == pytest.approx(live["KL divergence"], abs=16 / 65535)

    assert "exists already" in run(model, *text, "--kl-divergence-base", saved).stderr
    assert "has a vocabulary of 320" in run(MINI, "--kl-divergence-base", saved, "--kl-divergence").stderr
    saved.write_bytes(saved.read_bytes()[:-1])
    assert "is truncated" in run(model, "--kl-divergence-base", saved, "--kl-divergence").stderr


def test_a_byte_order_mark_and_the_thread_count_change_nothing(text):
    expected = figures(MINI, *text, "-t", 1)
    text[1].write_text(TEXT, encoding="utf-8-sig")
    assert figures(MINI, *text, "-t", 3) == expected


def test_refusals(text):
    model = TINY / "qwen3" / "model"
    cases = {
        "give the text with -f": [model],
        "a chunk takes 5000": [model, *text, "-c", 5000],
        "different vocabularies": [model, *text, "--reference", TINY / "llama" / "model"],
        "does not hold saved logits": [model, "--kl-divergence", "--kl-divergence-base", text[1]],
        "needs --kl-divergence-base": [model, *text, "--kl-divergence"],
        "not valid UTF-8": [model, "-f", model / "model-00001-of-00003.safetensors"],
    }
    for message, arguments in cases.items():
        result = run(*arguments)
        assert (result.returncode, result.stdout) == (1, "") and message in result.stderr, result.stderr
