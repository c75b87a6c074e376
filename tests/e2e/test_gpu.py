"""Whole models on the stand-in GPU, which runs the real host code and the real kernels' source."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpu import VENDORS, with_gpu, without_gpu
from paths import HERON, MINI, TINY
from serving import CHAT, COMPLETIONS, PATIENCE, Server, error_of, user
from test_logits import F16_ERROR, FAMILIES, GROWTH, logits, recorded, relative_error

HYBRID, PLAIN = TINY / "qwen35" / "model.gguf", TINY / "qwen3" / "model.gguf"
SMALL = ("-t", "1", "-c", "2048")
CHECKED_REPLAYS = 3  # of a graph, at each load
SAMPLED = {"temperature": 1, "top_k": 20, "seed": 1, "logprobs": 2, "ignore_eos": True, "max_tokens": 12}


def heron(*arguments, env):
    return subprocess.run([HERON, *arguments], input="", capture_output=True, text=True, errors="replace", env=env)


def complete(server, prompt, **settings):
    reply = server.post(COMPLETIONS, {"prompt": prompt, **SAMPLED, **settings})
    return reply["choices"][0], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_transformers(family):
    record = recorded(family, "model.gguf")
    actual = logits(TINY / family / "model.gguf", record["tokens"], env=with_gpu())[record["positions"]]
    assert 0 < relative_error(actual, record["plain"]) < GROWTH * F16_ERROR
    assert relative_error(actual, logits(TINY / family / "model.gguf", record["tokens"])[record["positions"]]) > 0


@pytest.mark.parametrize("vendor", VENDORS)
def test_the_miniature_answers(vendor, mini_gguf, mini_cases):
    case = next(case for case in mini_cases if case["name"] == "capital-thinking")
    with Server(mini_gguf, *SMALL, env=with_gpu(vendor)) as server:
        message = server.post(CHAT, {"messages": case["messages"], "temperature": 0})["choices"][0]["message"]
        assert any(VENDORS[vendor] in line for line in server.log)
    assert (message["reasoning_content"], message["content"]) == (case["reasoning"], case["content"])


def test_prompts_around_the_size_of_a_step_match_the_cpu():
    prompts = ["7" * length for length in (511, 512, 513, 2048 + 7)]
    flags = (*SMALL, "-c", "4096", "--cache-ram", "0")
    settings = {"temperature": 0, "max_tokens": 1, "logprobs": 1}
    scores = []
    for env in (with_gpu("amd"), without_gpu()):
        with Server(HYBRID, *flags, env=env) as server:
            replies = [complete(server, f"{index}{prompt[1:]}", **settings)[0] for index, prompt in enumerate(prompts)]
        scores.append([reply["logprobs"]["token_logprobs"][0] for reply in replies])
    assert scores[0] == pytest.approx(scores[1], abs=0.02)


@pytest.mark.parametrize(("vendor", "flags"), [("amd", ()), ("amd", ("-ngl", "1")), ("nvidia", ("-ctv", "q8_0"))])
def test_replies_are_the_same_alone_together_cached_and_after_a_restart(vendor, flags, tmp_path):
    prompts = ["31415926" * 9 + str(seed) * (20 * seed + 1) for seed in range(3)]
    with Server(HYBRID, *SMALL, *flags, "-np", "1", "--cache-dir", tmp_path, env=with_gpu(vendor)) as server:
        alone = [complete(server, prompt)[0] for prompt in prompts]
    with Server(HYBRID, *SMALL, *flags, env=with_gpu(vendor)) as server, ThreadPoolExecutor(3) as clients:
        assert [choice for choice, _ in clients.map(lambda prompt: complete(server, prompt), prompts)] == alone
    with Server(HYBRID, *SMALL, *flags, "--cache-dir", tmp_path, env=with_gpu(vendor)) as server:
        assert complete(server, prompts[2]) == (alone[2], len(prompts[2]) - 1)
    with Server(HYBRID, *SMALL, *flags, "--cpu", "--cache-dir", tmp_path, env=with_gpu(vendor)) as server:
        assert complete(server, prompts[2])[1] == 0


@pytest.mark.parametrize("settings", [{}, {"top_k": 0}, {"logit_bias": {"9": 3}}, {"presence_penalty": 1.5}])
def test_selecting_on_the_gpu_draws_what_the_host_would(settings):
    texts = []
    for variables in ({}, {"HERON_TOPK_HOST": "1"}):
        with Server(PLAIN, *SMALL, env=with_gpu("nvidia") | variables) as server:
            texts.append(complete(server, "Hello", **settings)[0]["logprobs"])
    assert texts[0]["tokens"] == texts[1]["tokens"]
    assert texts[0]["token_logprobs"] == pytest.approx(texts[1]["token_logprobs"], abs=1e-5)


@pytest.mark.parametrize(("model", "layers"), [(HYBRID, 3), (PLAIN, 2)])
def test_a_decode_step_is_one_graph_one_wait_and_a_small_copy(model, layers, tmp_path):
    def counts(tokens):
        with Server(model, *SMALL, env=with_gpu(counts=tmp_path / "counts")) as server:
            complete(server, "Hello", max_tokens=tokens)
        return json.loads((tmp_path / "counts").read_text())

    short, long = counts(10), counts(30)
    step = {name: (long[name] - short[name]) / 20 for name in short}
    assert (step["graph_launches"], step["waits"], step["launches"], step["graphs"], step["allocations"]) == (
        1,
        1,
        0,
        0,
        0,
    )
    assert step["graph_kernels"] == 7 * layers + 7  # around them: the embedding, the head and the selection
    assert step["bytes_to_host"] < 2100


@pytest.fixture(scope="module")
def usual_reply():
    with Server(PLAIN, *SMALL, env=with_gpu()) as server:
        return complete(server, "Hello")


@pytest.mark.parametrize(
    ("variables", "faults", "replays", "warning"),
    [
        ({"HERON_GPU_GRAPHS": "0"}, "", 0, None),
        ({}, "version=70226015", 0, "HIP 7.2.26015 may replay graphs with stale data"),
        ({}, "stale=1", 1, "a replayed graph failed its check: row 1 "),
        ({}, "stale=3", 3, "a replayed graph failed its check: row 1 "),
        ({}, "launch=641", 1, "launching a graph failed"),
        ({}, "capture=1", 0, "capturing a graph failed"),
        ({}, "capture=2", CHECKED_REPLAYS, "capturing a graph failed"),
        ({}, "instantiate=2", CHECKED_REPLAYS, "instantiating a graph failed"),
    ],
)
def test_plain_launches_take_over_from_graphs_and_give_the_same_reply(
    variables, faults, replays, warning, usual_reply, tmp_path
):
    env = with_gpu(faults=faults, counts=tmp_path / "counts") | variables
    with Server(PLAIN, *SMALL, env=env) as server:
        assert complete(server, "Hello") == usual_reply
    warnings = [line for line in server.log if "one by one" in line]
    assert [warning in line for line in warnings] == [True] * bool(warning)
    assert json.loads((tmp_path / "counts").read_text())["graph_launches"] == replays


@pytest.mark.parametrize(
    "kernel", ["add_rows", "matmul_few_1", "matmul_few_4", "attention_merge", "gdn_recur_8x4", "top_k_merge"]
)
def test_a_kernel_that_miscomputes_stops_the_load(kernel):
    result = heron("run", HYBRID, "Hi", *SMALL, env=with_gpu(faults=f"wrong={kernel}"))
    assert result.returncode == 1 and result.stdout == ""
    assert "heron doctor" in result.stderr and "--cpu" in result.stderr


@pytest.mark.parametrize(
    ("cards", "faults", "words"),
    [
        ("amd", "allocation=40", "out of memory"),
        ("nvidia", "allocation=1", "out of memory"),
        ("amd", "launch=7", "the kernel"),
        ("nvidia", "wait=3", "restart"),
        ("gfx1030", "", "gfx1030.*gfx1151"),
    ],
)
def test_a_failure_while_loading_is_one_line(cards, faults, words):
    result = heron("run", HYBRID, "Hi", "-t", "1", env=with_gpu(cards, faults))
    assert result.returncode == 1 and result.stdout == "" and result.stderr.count("\n") == 1
    assert re.search(words, result.stderr)


def failure_that_ends(server):
    """The error of a long request, which the server must give before it exits by itself."""
    try:
        reply = server.request("POST", CHAT, {"messages": [user("Hi")], "max_tokens": 50, "ignore_eos": True})
        assert server.process.wait(PATIENCE) == 1
    finally:
        server.process.kill()
        server.client.close()
    return error_of(reply, 500)["message"]


def test_a_lost_gpu_fails_the_request_ends_the_server_and_saves_nothing(tmp_path):
    with Server(HYBRID, *SMALL, env=with_gpu(counts=tmp_path / "counts")):
        pass
    waits = json.loads((tmp_path / "counts").read_text())["waits"]
    server = Server(HYBRID, *SMALL, "--cache-dir", tmp_path, env=with_gpu(faults=f"wait={waits + 20}"))
    complete(server, "1" * 70, max_tokens=2)
    assert "the GPU is lost" in failure_that_ends(server)
    assert not list(tmp_path.rglob("*.page")) and not list(tmp_path.rglob("*.state"))


def plan_of(*arguments, env):
    result = heron("info", *arguments, env=env)
    assert result.returncode == ("It does not fit" in result.stdout), result.stderr
    return result.stdout.split("\n\n")[1]


def test_steps_are_long_where_they_pay_and_fit():
    def rows(model, *flags, cards="gfx1201"):
        return int(re.search(r"steps +up to (\d+) rows", plan_of(model, "-c", "8192", *flags, env=with_gpu(cards)))[1])

    mixture, two = TINY / "qwen3moe" / "model.gguf", "gfx1201 gfx1201"
    assert rows(PLAIN) == rows(mixture) == rows(mixture, cards=two) == 2048
    assert rows(PLAIN, cards=two) == rows(PLAIN, "-ngl", "1") == rows(mixture, "--cpu-moe") == 512
    assert rows(PLAIN, "--cpu") == rows(PLAIN, "-c", "512") == 512


def test_folding_moves_logits_a_little_and_only_when_asked(tmp_path):
    model, tokens = tmp_path / "tiny.gguf", list(range(100, 180))
    assert heron("bench", "--shape", "tiny:Q4_K_M", "--save", model, env=without_gpu()).returncode == 0
    exact, folded = (logits(model, tokens, *flags, env=with_gpu()) for flags in ((), ("--fold-weights",)))
    on_the_cpu = logits(model, tokens)
    assert 0 < relative_error(exact, on_the_cpu) < relative_error(folded, on_the_cpu) < 0.05
    assert np.array_equal(logits(model, tokens, "--fold-weights"), on_the_cpu)
    plain = with_gpu() | {"HERON_GPU_VARIANTS": "plain"}
    assert np.array_equal(logits(model, tokens[:20], "--fold-weights", env=plain), folded[:20])


def test_the_plan_fills_the_card_and_the_load_fits_in_it():
    env = with_gpu("gfx1201,memory=1000")
    used, allowed = map(
        float, re.search(r"GPU total +([\d.]+) MiB at most, of the ([\d.]+) MiB", plan_of(MINI, env=env)).groups()
    )
    assert 0.98 * allowed < used <= allowed < 1000
    with Server(MINI, "-t", "1", env=env) as server:
        complete(server, "Hi", max_tokens=1)


def test_a_model_that_is_too_large_is_told_how_many_layers_would_fit(smollm):
    text = plan_of(smollm, "--memory", "250", env=with_gpu())
    layers = re.search(r"on the GPU, but --memory allows 250.0 MiB: --n-gpu-layers (\d+) would fit", text)[1]
    assert f"with {layers} of 30 layers on the GPU" in plan_of(
        smollm, "--memory", "250", "-ngl", layers, env=with_gpu()
    )


@pytest.mark.parametrize("flags", [["--cpu"], ["-ngl", "0"], ["--device", "none"]])
def test_the_cpu_can_be_asked_for_even_beside_an_unusable_gpu(flags):
    assert " on CPU " in plan_of(HYBRID, *flags, env=with_gpu("gfx1030"))


@pytest.mark.parametrize("flags", [["-ngl", "99"], ["--device", "ROCm0"]])
def test_gpu_flags_give_a_notice_where_there_is_no_gpu(flags):
    result = heron("run", HYBRID, "Hi", "-n", "2", *flags, env=without_gpu())
    assert result.returncode == 0 and "there is no GPU" in result.stderr


def test_run_says_which_gpu_it_chose():
    result = heron("run", HYBRID, "Hi", "-n", "1", "-t", "1", env=with_gpu("gfx1036,integrated gfx1201"))
    assert result.returncode == 0 and re.search("running on .*gfx1201.*small integrated", result.stderr)


def test_run_says_why_a_small_gpu_is_left_to_the_cpu():
    env = with_gpu("gfx1103,integrated", faults="load=209")
    result = heron("run", HYBRID, "Hi", "-n", "1", "-t", "1", env=env)
    assert result.returncode == 0 and re.search(r"the CPU; not ROCm0 \(.*gfx1103, integrated\): \w", result.stderr)


def test_devices_are_listed_and_chosen_by_name():
    env = with_gpu("gfx1151,integrated gfx1201")
    listing = heron("run", "--list-devices", env=env).stdout
    assert re.fullmatch(r"ROCm0.*gfx1151.*\nROCm1.*gfx1201.*\nCPU.*\n", listing)
    assert "gfx1201" in plan_of(HYBRID, env=env) and "gfx1151" in plan_of(HYBRID, "-dev", "rocm0", env=env)
    missing = heron("run", HYBRID, "Hi", "-dev", "ROCm7", env=env)
    assert missing.returncode == 1 and "ROCm7" in missing.stderr
