"""libheron as it is installed, against transformers' replies, and on the stand-in GPU."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from gpu import with_gpu, without_gpu
from model_files import GgufCopy, Value
from paths import DATA, HERON, ROOT, probe
from serving import Server
from tokenizers import Tokenizer

TINY = DATA / "tiny" / "llama" / "model.gguf"
UNAVAILABLE, NO_MEMORY, DEVICE_FAILED = -5, -9, -10
TOOL_CALL, NO_TOOLS, TOOLS_REQUIRED = 3, 1, 2
MIB = 1 << 20


def shell(command, env, cwd=None):
    result = subprocess.run(command, shell=True, env=env, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def drive(*arguments, env=None, fails=False):
    result = subprocess.run([probe("library"), *arguments], env=env, capture_output=True)
    assert (result.returncode, result.stderr) == (fails, b""), result.stdout
    return result.stdout


def refusal(*arguments, env):
    status, message = drive(*arguments, env=env, fails=True).decode().splitlines()[-1].split(" ", 1)
    return int(status), message


def chat(model, *settings, env=None):
    info, *pieces, summary = map(json.loads, drive("chat", model, *settings, env=env).splitlines())
    for piece in pieces:
        piece["text"] = bytes.fromhex(piece["hex"]).decode()  # each is whole characters
    return info, pieces, summary


def settings_of(case):
    yield f"thinking={1 + case['enable_thinking']}"
    for tool in (tool["function"] for tool in case["tools"] or []):
        yield from (f"tool_name={tool['name']}", f"description={tool['description']}")
        yield f"schema={json.dumps(tool['parameters'])}"
    for message in case["messages"]:
        yield f"{message['role']}={message['content']}"
        for call in (call["function"] for call in message.get("tool_calls", [])):
            yield from (f"call={call['name']}", f"arguments={json.dumps(call['arguments'])}")
            yield f"reasoning={message['reasoning_content']}"


def calls_in(pieces):
    return [piece["call"] for piece in pieces if piece["kind"] == TOOL_CALL]


def assert_answers(model, case, *settings, env=None):
    info, pieces, summary = chat(model, *settings_of(case), *settings, env=env)
    assert [piece["token"] for piece in pieces[: len(case["tokens"])]] == case["tokens"]
    assert [piece["call"] for piece in pieces[len(case["tokens"]) :]] == case["tool_calls"]
    for kind, field in enumerate(["content", "reasoning"]):
        assert "".join(piece["text"] for piece in pieces if piece["kind"] == kind) == case[field]
    assert (summary["prompt"], summary["reply"]) == (len(case["prompt_tokens"]), len(case["tokens"]))
    return info


# Packaging.


@pytest.mark.parametrize("listing", ["nm -D libheron.so", "nm -g libheron.a"])
def test_only_the_header_is_exported_and_nothing_prints_or_exits(installed, listing):
    symbols = re.findall(r"^[\da-f ]+ (\w) (\w+)", shell(listing, installed, installed["LD_LIBRARY_PATH"]), re.M)
    declared = re.findall(r"^\w[^(\n]*[ *](heron_\w+)\(", (ROOT / "include/heron.h").read_text(), re.M)
    assert sorted(name for kind, name in symbols if kind not in "Uw") == sorted(declared)
    needed = {name for kind, name in symbols if kind == "U"}
    assert "malloc" in needed
    assert not needed & {"stdout", "stderr", "printf", "__printf_chk", "puts", "putchar", "perror", "setlocale"}
    assert not needed & {"exit", "_exit", "abort", "__assert_fail", "raise", "signal", "sigaction"}
    assert not [name for name in needed if re.match("event_|evhttp_|el_|curl_", name)]


@pytest.mark.parametrize("compiler", ["cc -x c -std=c99", "c++ -x c++ -std=c++11"])
def test_the_header_stands_alone_and_has_no_padding(installed, compiler, tmp_path):
    """Padding would hold garbage where a later version has a field."""
    (tmp_path / "main").write_text("#include <heron.h>\nint main(void) { return !heron_version(); }\n")
    flags = "-Wall -Wextra -Wpedantic -Wpadded -Werror"
    shell(f"{compiler} {flags} main $(pkg-config --cflags --libs heron) && ./a.out", installed, tmp_path)


@pytest.mark.parametrize(
    "build",
    [
        "cc chat.c $(pkg-config --cflags --libs heron) -o chat && "
        "cc chat.c $(pkg-config --cflags --libs heron-static) -o chat-static",
        'cmake . -DCMAKE_PREFIX_PATH="$PREFIX" && cmake --build .',
    ],
    ids=["pkg-config", "cmake"],
)
def test_the_example_chats(installed, smollm, build, tmp_path):
    folder = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shell(build, installed, folder)
    for program, env in [("chat", installed), ("chat-static", without_gpu())]:
        assert ("libheron" in shell(f"readelf -d {program}", env, folder)) == (program == "chat")
        assert "Paris" in shell(f"./{program} {smollm} 'What is the capital of France?'", env, folder)


# Replies.


def test_the_miniature_answers_as_in_transformers(mini_gguf, mini_cases):
    cases = [case for case in mini_cases if not case["tools"]]
    assert any(case["reasoning"] for case in cases) and not all(case["content"].isascii() for case in cases)
    for case in cases:
        assert_answers(mini_gguf, case)


def test_tools_as_in_transformers(mini_gguf, mini_cases):
    cases = [case for case in mini_cases if case["tools"]]
    assert any(case["tool_calls"] for case in cases) and any(len(case["messages"]) > 2 for case in cases)
    for case in cases:
        assert_answers(mini_gguf, case)


def test_a_call_that_is_cut_short_or_forbidden_is_not_given(mini_gguf, mini_cases):
    case = next(case for case in mini_cases if case["name"] == "write_file")
    for limit in range(len(case["tokens"]), 0, -3):
        assert calls_in(chat(mini_gguf, *settings_of(case), f"max_tokens={limit}")[1]) in ([], case["tool_calls"])
    assert not calls_in(chat(mini_gguf, *settings_of(case), f"max_tokens={len(case['tokens']) // 2}")[1])
    assert not calls_in(chat(mini_gguf, *settings_of(case), f"tool_choice={NO_TOOLS}", "max_tokens=99")[1])


CAPITAL = {
    "type": "object",
    "properties": {"city": {"enum": ["Lyon", "Paris", "Rome"]}, "millions": {"type": "integer", "maximum": 99}},
    "required": ["city", "millions"],
    "additionalProperties": False,
}


def test_a_real_model_is_held_to_a_schema_and_to_a_strict_tool(smollm):
    question = ("user=What is the capital of France?", "max_tokens=99")
    answer = "".join(piece["text"] for piece in chat(smollm, *question, f"json_schema={json.dumps(CAPITAL)}")[1])
    jsonschema.validate(json.loads(answer), CAPITAL)
    tool = ("tool_name=answer", f"schema={json.dumps(CAPITAL)}", "strict=1", f"tool_choice={TOOLS_REQUIRED}")
    call = calls_in(chat(smollm, *question, *tool)[1])[0]
    assert call["name"] == "answer"
    jsonschema.validate(call["arguments"], CAPITAL)


def test_the_library_the_server_and_the_terminal_take_the_same_parameters(smollm):
    base = {"temperature": 0.5, "top_k": 50, "top_p": 1, "min_p": 0, "seed": 3, "n_predict": 32}
    changes = [{}, {"presence_penalty": 2}, {"frequency_penalty": -2}, {"repeat_penalty": 0.5, "repeat_last_n": 4}]
    answers = set()
    with Server(smollm, "-t", "1", "-c", "256") as server:
        for change in changes:
            given = base | change
            reply = server.post(
                "/v1/chat/completions", {"messages": [{"role": "user", "content": "Count cats."}]} | given
            )
            answer = reply["choices"][0]["message"]["content"]
            fields = [
                f"{name}={given.pop(name)}" for name in ("presence_penalty", "frequency_penalty") if name in given
            ]
            pieces = chat(smollm, "user=Count cats.", f"parameters={json.dumps(given)}", *fields)[1]
            assert "".join(piece["text"] for piece in pieces) == answer
            flags = [f"--{name}={value}" for name, value in (base | change).items()]
            command = [HERON, "run", smollm, "Count cats.", "-t", "1", "-c", "256", *flags]
            printed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
            assert printed.stdout.rstrip("\n") == answer.rstrip("\n")
            answers.add(answer)
    assert len(answers) == len(changes)


def test_classify_gives_the_models_logits(smollm):
    recorded = np.load(DATA / "smollm2.npz")
    tokenizer = Tokenizer.from_file(str(smollm / "tokenizer.json"))
    tokens, positions = recorded["tokens"].tolist(), recorded["positions"]
    prompts = [tokenizer.decode(tokens[: position + 1], skip_special_tokens=False) for position in positions]
    assert [tokenizer.encode(prompt).ids for prompt in prompts] == [tokens[: position + 1] for position in positions]
    output = drive("classify", smollm, *(f"prompt={prompt}" for prompt in prompts))
    logits = np.frombuffer(output, np.float32).reshape(len(prompts), -1)
    assert (logits.argmax(axis=1) == recorded["best"][:, 0]).all()
    whole = subprocess.check_output([probe("logits"), smollm], input=" ".join(map(str, tokens)).encode())
    assert (logits == np.frombuffer(whole, np.float32).reshape(len(tokens), -1)[positions]).all()


def test_the_default_context_is_at_most_4096(smollm):
    assert chat(smollm, "user=Hi", "max_tokens=1")[0]["context"] == 4096
    assert chat(TINY, "user=Hi", "max_tokens=1")[0]["context"] == 512


def test_the_disk_cache_serves_the_next_process_of_the_same_library_only(tmp_path):
    """The program is the same throughout, so this shows that the key has the library's build id."""
    settings = (f"cache={tmp_path / 'cache'}", "max_tokens=4", "user=" + "one two three " * 12)
    (_, first, cold), (_, second, warm) = chat(TINY, *settings), chat(TINY, *settings)
    assert first == second and cold["cached"] == 0 and warm["cached"] > warm["prompt"] / 2

    library = probe("library").parents[1] / "libheron.so.0"
    build_id = bytes.fromhex(re.search(r"Build ID: (\w+)", shell(f"readelf -n '{library}'", None))[1])
    (tmp_path / library.name).write_bytes(library.read_bytes().replace(build_id, build_id[::-1]))
    assert chat(TINY, *settings, env=without_gpu() | {"LD_LIBRARY_PATH": str(tmp_path)})[2]["cached"] == 0


def test_a_static_program_needs_a_build_id_for_the_disk_cache(installed, tmp_path):
    link = f"cc '{ROOT}/tests/probes/library.c' $(pkg-config --cflags --libs heron-static) -Wl,--build-id="
    run = f"./a.out chat '{TINY}' cache=cache max_tokens=1 user=Hi"
    assert '"reply": 1' in shell(f"{link}sha1 && {run}", installed, tmp_path)
    assert "linked with -Wl,--build-id" in shell(f"{link}none && ! {run}", installed, tmp_path)


def test_templates_ignore_the_programs_locale(tmp_path):
    shell(f"localedef -i de_DE -f ISO-8859-1 {tmp_path}/de_DE", None)
    model = GgufCopy(TINY)
    template = "{{ raise_exception((0.5 + '1.25'|float)|string) }}"
    model.keys["tokenizer.chat_template"] = (template, Value.STRING)
    german = without_gpu() | {"LOCPATH": str(tmp_path), "LC_ALL": "de_DE"}
    assert "1.75" in refusal("chat", model.write(tmp_path / "model.gguf"), "user=Hi", env=german)[1]


# GPUs.


@pytest.mark.parametrize(("vendor", "backend", "other"), [("amd", "rocm", "cuda"), ("nvidia", "cuda", "rocm")])
def test_gpu_backends(vendor, backend, other, mini_gguf, mini_cases):
    env = with_gpu(vendor)
    assert drive("backend", backend, env=env).split() == [b"%d" % (16384 * MIB)] * 2
    assert refusal("backend", other, env=env)[0] == UNAVAILABLE
    assert refusal("chat", TINY, f"backend={other}", env=env)[0] == UNAVAILABLE
    info = assert_answers(mini_gguf, mini_cases[0], f"backend={backend}", "gpu_layers=2", env=env)
    assert info["gpu_layers"] == 2 and info["gpu_bytes"] > 0
    assert chat(TINY, "user=Hi", "max_tokens=1", env=env)[0]["gpu_layers"] > 0
    assert chat(TINY, "user=Hi", "max_tokens=1", "backend=cpu", env=env)[0]["device"].startswith("CPU")


def test_memory_is_that_of_the_best_card():
    env = with_gpu("gfx1036,integrated,memory=512 gfx1201,memory=8000 gfx1201,memory=4000")
    assert int(drive("backend", "rocm", env=env).split()[0]) == 8000 * MIB


def test_an_amd_cards_memory_is_as_linux_counts_it(tmp_path):
    files = {
        "dev/kfd": "",
        "dev/dri/renderD128": "",
        "sys/devices/virtual/kfd/kfd/topology/nodes/0/properties": (
            "simd_count 80\ngfx_target_version 120001\nlocation_id 768\ndrm_render_minor 128\n"
        ),
        "sys/class/drm/renderD128/device/mem_info_vram_total": "1000",
        "sys/class/drm/renderD128/device/mem_info_vram_used": "300",
    }
    for name, text in files.items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(text)
    root = {"HERON_SYSTEM_ROOT": str(tmp_path)}
    assert drive("backend", "rocm", env=with_gpu("gfx1201,pci=0000:03:00.0") | root) == b"1000 700\n"
    status, message = refusal("backend", "rocm", env=without_gpu() | root)
    assert status == UNAVAILABLE and "libamdhip64) was not found" in message


@pytest.mark.parametrize(
    ("env", "words"),
    [(without_gpu(), "shows no AMD GPU"), (with_gpu("gfx1030"), "no kernels for gfx1030")],
    ids=["absent", "unsupported"],
)
def test_an_unavailable_backend_says_why(env, words):
    status, message = refusal("backend", "rocm", env=env)
    assert status == UNAVAILABLE and words in message and "--" not in message


def test_a_broken_runtime_is_not_passed_over_for_the_cpu():
    status, message = refusal("chat", TINY, env=without_gpu() | {"HERON_GPU_LIBRARY": "/none.so"})
    assert status == UNAVAILABLE and "/none.so" in message


def test_advice_names_the_librarys_options(smollm):
    for memory, advice in [(250, r"gpu_layers \d+ would fit"), (680, r"context_length \d+ would fit")]:
        status, message = refusal("chat", smollm, env=with_gpu(f"gfx1201,memory={memory}"))
        assert status == NO_MEMORY and re.search(advice, message), message


def test_a_batch_shares_steps(tmp_path):
    def kernels_run(count):
        drive("classify", TINY, *(f"prompt={i}" for i in range(count)), env=with_gpu(counts=tmp_path / "counts"))
        counts = json.loads((tmp_path / "counts").read_text())
        return counts["launches"] + counts["graph_kernels"]

    loading = kernels_run(0)
    assert kernels_run(24) - loading <= 12 * (kernels_run(1) - loading)  # four slots need six steps


def test_a_lost_gpu_is_an_error_of_the_stream(tmp_path):
    settings = ("chat", TINY, "user=Hi", "max_tokens=8")
    drive(*settings, env=with_gpu(counts=tmp_path / "counts"))
    waits = json.loads((tmp_path / "counts").read_text())["waits"]
    output = drive(*settings, env=with_gpu(faults=f"wait={waits - 4}"), fails=True).decode().splitlines()
    assert "token" in output[-2] and output[-1].startswith(f"{DEVICE_FAILED} ")
