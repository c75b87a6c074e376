"""One model on several cards: on the stand-in GPU, and for larger models with CPU devices in the cards' place."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpu import with_gpu, without_gpu
from paths import DATA, MINI, MINI_FOLDER, TINY
from serving import CHAT, Server
from test_gpu import HYBRID, PLAIN, SMALL, complete, failure_that_ends, heron, plan_of
from test_logits import F16_ERROR, FAMILIES, GROWTH, logits, recorded, relative_error

TWO, THREE = "gfx1201 gfx1201", "gfx1201 gfx1201 gfx1201"
MODES = ["layer", "tensor"]


@pytest.mark.parametrize(
    ("cards", "flags"),
    [(TWO, ()), (TWO, ("-ts", "1,2", "-mg", "0")), (THREE, ()), ("sm_90 sm_90", ("--peer-copies",))],
)
def test_a_split_by_layer_changes_no_bit(cards, flags):
    tokens = recorded("qwen35")["tokens"][:120]
    one = logits(HYBRID, tokens, "-sm", "none", env=with_gpu(cards))
    assert np.array_equal(logits(HYBRID, tokens, *flags, env=with_gpu(cards)), one)


@pytest.mark.parametrize("file", ["model.gguf", "model"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_split_by_tensor_matches_transformers(family, file):
    record = recorded(family, file)
    actual = logits(TINY / family / file, record["tokens"], "-sm", "tensor", "-ts", "3,1", env=without_gpu())
    assert relative_error(actual[record["positions"]], record["plain"]) < GROWTH * F16_ERROR
    assert not np.array_equal(actual, logits(TINY / family / file, record["tokens"], env=without_gpu()))


@pytest.mark.parametrize(
    ("family", "cards", "flags"),
    [
        ("qwen35", TWO, ()),
        ("gemma3", TWO, ("-ngl", "5")),  # each partial sum is normalised before it is added
        ("qwen35", "gfx1151 gfx1201", ("-ngl", "2", "--peer-copies")),
        ("qwen3", "sm_90 sm_90 sm_90 sm_90", ()),  # more cards than KV heads
    ],
)
def test_cards_side_by_side_match_transformers(family, cards, flags):
    record = recorded(family, "model.gguf")
    actual = logits(TINY / family / "model.gguf", record["tokens"], "-sm", "row", *flags, env=with_gpu(cards))
    assert relative_error(actual[record["positions"]], record["plain"]) < GROWTH * F16_ERROR


def test_a_real_model_is_divided_among_three(smollm):
    """On kernels that every machine has, and that do not round activations to BF16 as some processors' do."""
    tokens = np.load(DATA / "smollm2.npz")["tokens"][:40]
    whole = logits(smollm, tokens, "--kernels", "portable", env=without_gpu())
    divided = logits(smollm, tokens, "--kernels", "portable", "-sm", "tensor", "-ts", "1,1,1", env=without_gpu())
    assert 0 < relative_error(divided, whole) < GROWTH * F16_ERROR


@pytest.mark.parametrize("drafter", ["dflash", "mtp"])
@pytest.mark.parametrize("mode", MODES)
def test_a_llama_server_line_for_two_cards(mode, drafter, links, mini_gguf, mini_cases):
    case = next(case for case in mini_cases if case["name"] == "capital-thinking")
    line = [
        "-m",
        mini_gguf,
        *SMALL,
        "-ngl",
        "999",
        "-fa",
        "on",
        "--jinja",
        "--split-mode",
        mode,
        "--tensor-split",
        "1,1",
    ]
    line += ["--spec-type", f"draft-{drafter}", "--spec-draft-n-max", "4"]
    line += ["-md", MINI_FOLDER / "dflash2-Q8_0.gguf", "-ngld", "999"] if drafter == "dflash" else []
    with Server(*line, program=[links["llama-server"]], env=with_gpu(TWO)) as server:
        reply = server.post(CHAT, {"messages": case["messages"], "temperature": 0})
        assert any(f"ROCm0, ROCm1, split by {mode}" in line for line in server.log)
    message, timings = reply["choices"][0]["message"], reply["timings"]
    assert (message["reasoning_content"], message["content"]) == (case["reasoning"], case["content"])
    assert timings["draft_n_accepted"] > 0.7 * timings["draft_n"]


@pytest.mark.parametrize("mode", MODES)
def test_replies_are_the_same_alone_together_cached_and_after_a_restart(mode, tmp_path):
    prompts = ["31415926" * 5 + str(seed) * (9 * seed + 1) for seed in range(3)]
    flags, env = (*SMALL, "-sm", mode, "--spec-type", "none"), with_gpu(TWO)
    with Server(HYBRID, *flags, "-np", "1", "--cache-dir", tmp_path, env=env) as server:
        alone = [complete(server, prompt)[0] for prompt in prompts]
    with Server(HYBRID, *flags, env=env) as server, ThreadPoolExecutor(3) as clients:
        assert [choice for choice, _ in clients.map(lambda prompt: complete(server, prompt), prompts)] == alone
    with Server(HYBRID, *flags, "--cache-dir", tmp_path, env=env) as server:
        assert complete(server, prompts[2]) == (alone[2], len(prompts[2]) - 1)
    with Server(HYBRID, *flags, "-sm", "none", "--cache-dir", tmp_path, env=env) as server:
        assert bool(complete(server, prompts[2])[1]) == (mode == "layer")


def test_a_long_prompt_is_pipelined_and_read_the_same(tmp_path):
    prompt = "".join(str(index * index % 97) for index in range(900))[:1100]
    replies = []
    for flags in (("-sm", "none"), ()):
        with Server(PLAIN, *SMALL, *flags, env=with_gpu(TWO)) as server:
            replies.append(complete(server, prompt, max_tokens=2))
    assert replies[0] == replies[1]

    def overlaps(prompt_tokens):
        counts = tmp_path / "counts"
        arguments = ("bench", PLAIN, "-p", str(prompt_tokens), "-n", "0", "-r", "1", "-t", "1")
        assert heron(*arguments, env=with_gpu(TWO, counts=counts)).returncode == 0
        return json.loads(counts.read_text())["overlaps"]

    assert overlaps(520) > overlaps(8)


@pytest.mark.parametrize("mode", MODES)
def test_a_step_waits_once_for_each_card(mode, tmp_path):
    def waits(tokens):
        arguments = ("bench", HYBRID, "-p", "0", "-n", str(tokens), "-r", "1", "-t", "1", "-sm", mode)
        assert heron(*arguments, env=with_gpu(TWO, counts=tmp_path / "counts")).returncode == 0
        return json.loads((tmp_path / "counts").read_text())["waits"]

    assert waits(14) - waits(4) == 10 * 2


@pytest.mark.parametrize("mode", MODES)
def test_either_card_being_lost_fails_the_request_with_its_name(mode, tmp_path):
    flags = (*SMALL, "-sm", mode, "--spec-type", "none")
    with Server(HYBRID, *flags, env=with_gpu(TWO, counts=tmp_path / "counts")):
        pass
    waits, named = json.loads((tmp_path / "counts").read_text())["waits"], set()
    for wait in (waits + 20, waits + 21):
        server = Server(HYBRID, *flags, "--cache-dir", tmp_path, env=with_gpu(TWO, faults=f"wait={wait}"))
        named.add(re.search(r"(ROCm\d): .*the GPU is lost.*restart", failure_that_ends(server))[1])
    assert named == {"ROCm0", "ROCm1"}
    assert not list(tmp_path.rglob("*.page")) and not list(tmp_path.rglob("*.state"))


def layers_by_card(*arguments, cards):
    text = plan_of(*arguments, env=with_gpu(cards))
    return [
        (label, int(layers)) for label, layers in re.findall(r"^(ROCm\d) total .*; layers (\d+)$", text, re.MULTILINE)
    ]


def test_layers_follow_the_flags_or_the_memory(smollm):
    assert layers_by_card(smollm, "-ts", "2,1", cards=TWO) == [("ROCm0", 20), ("ROCm1", 10)]
    assert layers_by_card(smollm, "-ts", "2/1", "-mg", "0", "-ngl", "9", cards=TWO) == [("ROCm1", 3), ("ROCm0", 6)]
    assert layers_by_card(smollm, "-ts", "1,0,1", cards=THREE) == [("ROCm0", 15), ("ROCm2", 15)]
    assert layers_by_card(smollm, "-dev", "rocm2,ROCm0", "-ngl", "1", cards=THREE) == [("ROCm2", 0), ("ROCm0", 1)]
    (_, first), (_, second) = layers_by_card(smollm, cards="gfx1201,memory=24000 gfx1201,memory=12000")
    assert first + second == 30 and 20 <= first <= 23  # the head takes some of the second's room


def test_a_model_too_large_for_one_card_loads_on_two(smollm):
    env = with_gpu("gfx1201,memory=520 gfx1201,memory=520")
    assert "would fit" in plan_of(smollm, "-c", "512", "-sm", "none", env=env)
    assert "on the GPUs" in plan_of(smollm, "-c", "512", env=env)
    assert re.search(r" on ROCm\d, but --memory allows", plan_of(smollm, "-c", "512", "--memory", "100", env=env))


@pytest.mark.parametrize("mode", MODES)
def test_the_plan_fills_the_cards_and_the_load_fits_in_them(mode):
    env = with_gpu("gfx1201,memory=600 gfx1201,memory=600")
    totals = re.findall(r"ROCm\d total +([\d.]+) MiB at most, of the ([\d.]+)", plan_of(MINI, "-sm", mode, env=env))
    assert len(totals) == 2 and 0.98 < max(float(used) / float(allowed) for used, allowed in totals) <= 1
    with Server(MINI, "-t", "1", "-sm", mode, env=env) as server:
        complete(server, "Hi", max_tokens=1)


@pytest.mark.parametrize(
    ("cards", "flags", "chosen"),
    [
        ("gfx1201 gfx1151", ("-sm", "none", "-mg", "1"), r"[^+x]*\(gfx1151\)"),
        ("gfx1201 gfx1151", ("-ts", "0,1"), r"[^+x]*\(gfx1151\)"),
        ("gfx1201 gfx1151", (), r".*\(gfx1201\) \+ .*\(gfx1151\)"),
        ("gfx1151,integrated gfx1201 gfx1201", (), r"2 x .*\(gfx1201\)"),
        ("gfx1201 gfx1151,memory=2000", (), r"[^+x]*\(gfx1201\)"),
        ("gfx1201 gfx1151,memory=2000", ("-ts", "1,1"), r".*\(gfx1201\) \+ .*\(gfx1151\)"),
        ("gfx1201", ("-sm", "tensor", "-ts", "1,1", "-mg", "1"), r"[^+x]*\(gfx1201\)"),
    ],
)
def test_which_cards_are_used(cards, flags, chosen):
    assert re.search(f"serve' on {chosen}:", plan_of(HYBRID, *flags, env=with_gpu(cards)))


def test_a_line_for_two_cards_runs_where_there_is_none():
    result = heron("run", HYBRID, "Hi", "-n", "2", "-dev", "ROCm0,ROCm1", "-sm", "row", "-ts", "1,1", env=without_gpu())
    assert result.returncode == 0 and result.stderr.count("there is no GPU") == 1


@pytest.mark.parametrize(
    ("cards", "faults", "flags", "words"),
    [
        (TWO, "", ("-dev", "ROCm0,rocm0"), "names rocm0 twice"),
        (TWO, "", ("-dev", "ROCm0,CUDA0"), "of one vendor"),
        (TWO, "", ("-dev", "ROCm0,ROCm2"), "no GPU named 'ROCm2'"),
        (TWO, "", ("-ts", "1,x"), "such as 3,1"),
        (TWO, "", ("-ts", "1,-1"), "such as 3,1"),
        (TWO, "", ("-sm", "graph"), "layer, tensor, row or none"),
        (THREE, "", ("-sm", "tensor"), "2 GDN key heads cannot be divided among 3 cards"),
        ("gfx1151,integrated gfx1201", "", ("-dev", "ROCm0,ROCm1", "--peer-copies"), "cannot reach"),
        (TWO, "wrong=peer_copy", ("--peer-copies",), "try without --peer-copies"),
        # On HIP 7.2 the check of graphs, which would find this first, does not run.
        (TWO, "wrong=add_rows version=70226015", (), "from ROCm0 to ROCm1 failed its check"),
    ],
)
def test_refusals_name_the_cause(cards, faults, flags, words):
    result = heron("run", HYBRID, "Hi", "-n", "1", *SMALL, *flags, env=with_gpu(cards, faults))
    assert result.returncode == 1 and words in result.stderr, result.stderr
