"""The command lines and variables of llama-server and crane-serve, through links with those names."""

import json
import re
import subprocess

import pytest
from gpu import with_gpu
from links import environment
from paths import DATA, HERON, MINI, MINI_FOLDER, SMOLLM
from serving import CHAT, HELLO, Server, user

NO_TEMPLATE = MINI
FOLDER = DATA / "tiny" / "qwen3" / "model"
AUSTRIA = {"messages": [user("What is the capital of Austria?")], "temperature": 0}
SHOWS_ARGUMENTS = "{{ enable_thinking }} {{ reasoning_effort }} {{ preserve_thinking }} {{ mood }}."


def start(links, name, *arguments, **variables):
    return Server(*map(str, arguments), program=[links[name]], env=environment(**variables))


def slots(server):
    props = server.get("/props")
    return props["total_slots"], props["default_generation_settings"]["n_ctx"]


def prompt_of(server, **options):
    return json.loads(server.request("POST", "/apply-template", {"messages": [user("Hi")]}, **options).body)["prompt"]


def reply_to(server, body):
    return server.post(CHAT, body)["choices"][0]["message"]


@pytest.mark.parametrize("name", ["llama-server", "llama-cli", "llama-bench", "llama-quantize"])
def test_the_version_has_llama_cpps_two_lines(links, name):
    version, commit = re.match(
        r"heron (\S+) \((\w+)\)", subprocess.check_output([HERON, "--version"], text=True)
    ).groups()
    result = links.run(name, "--version", LLAMA_ARG_PORT="no number")
    assert (result.returncode, result.stdout) == (0, "")
    first, second = result.stderr.splitlines()
    assert first == f"version: {version} (build 0, commit {commit})"
    assert re.fullmatch(r"built with .+ for Linux \w+", second)
    assert links.output("crane-serve", "--version") == f"crane-serve {version}\n"


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("llama-server", r"--port N .*9931"),
        ("llama-cli", r"-p, --prompt TEXT"),
        ("llama-bench", r"-p, --n-prompt N"),
        ("llama-quantize", r"--pure"),
        ("crane-serve", r"-c, --max-concurrent N[\s\S]*\n  --ctx-size N"),
        ("gdn_bench", r"--cpu"),
        ("topk_bench", r"--cpu"),
    ],
)
def test_help_gives_each_spelling_one_meaning(links, name, row):
    text = links.output(name, "--help")
    assert text.startswith(f"Usage: {name} ") and re.search(rf"\n  {row}", text)
    spellings = ", ".join(re.findall(r"^  ((?:-[^ ,]+, )*-[^ ,\n]+)", text, re.M)).split(", ")
    assert len(spellings) == len(set(spellings))


def test_lemonades_line(links, mini_gguf):
    line = ["-m", mini_gguf, "--ctx-size", 1024, "--jinja", "--metrics", "--device", "ROCm0", "--mmproj", "eyes.gguf"]
    line += ["--model-draft", MINI_FOLDER / "dflash-Q8_0.gguf", "--spec-type", "draft-dflash"]
    with start(links, "llama-server", *line) as server:
        reply = server.post(CHAT, HELLO)
        assert reply["choices"][0]["message"]["content"] == "Hello! How can I help?"
        assert reply["model"] == str(mini_gguf) and reply["timings"]["draft_n_accepted"] > 0
        assert slots(server) == (4, 1024)
        assert server.request("GET", "/metrics").status == 200
    assert sum("--mmproj" in line and "images are not seen" in line for line in server.log) == 1


def test_tuning_flags_get_one_notice_and_a_missing_kv_type_the_next(links, mini_gguf):
    line = "-b 4096 -ub 2048 -fa --jinja --no-mmap --cache_reuse=256 --fit off -ngl 999 -ctk q4_0 -ctv bf16"
    harmless = "--mirostat 0 --typical 1.00 --reasoning-budget -1 --n-cpu-moe 0 --top-k -1 -c 512 -a first,second"
    with start(links, "llama-server", "-m", mini_gguf, *line.split(), *harmless.split()) as server:
        assert server.post(CHAT, HELLO)["model"] == "first"
        assert server.get("/props")["default_generation_settings"]["params"]["top_k"] == 0
    [notice] = [line for line in server.log if line.startswith("ignored")]
    assert notice.endswith(": -b, -ub, -fa, --jinja, --no-mmap, --cache_reuse, --fit\n")
    assert re.findall(r"no KV type (\w+), so (\w+)", "".join(server.log)) == [("q4_0", "q8_0"), ("bf16", "f16")]


def test_a_flag_whose_effect_is_missing_says_so(links, mini_gguf):
    flags = {"--sleep-idle-seconds": 2, "--log-prompts-dir": "prompts", "--cpu-range": "0-1", "--cors-methods": "GET"}
    flags |= {"--override-tensor": "exps=CPU", "--fit-target": 4096}
    switches = ["--no-cache-prompt", "--mlock", "--no-kv-offload"]
    line = [f"{flag}={value}" for flag, value in flags.items()]
    with start(links, "llama-server", "-m", mini_gguf, "-c", 512, *line, *switches, "--top-nsigma", 0) as server:
        log = "".join(server.log)
    assert re.findall(r"(--\S+) is ignored: ", log) == [*flags, *switches] and "change nothing" not in log


# The real llama-server reports the same for these lines.
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-c 2048 -np 2", (2, 1024)),
        ("-c 1000 -np 3", (3, 512)),
        ("-c 1024 -np 2 -kvu", (2, 1024)),
        ("-c 1024 --kv-unified-per-slot 512", (4, 512)),
    ],
)
def test_slots_that_are_asked_for_divide_the_context(links, line, expected):
    with start(links, "llama-server", "-m", NO_TEMPLATE, *line.split()) as server:
        assert slots(server) == expected


def test_heron_takes_the_same_flags_but_neither_divides_nor_reads_llamas_variables():
    with Server("-fa", NO_TEMPLATE, "-c", "600", "-np", "2", "-b", "1", env=environment(LLAMA_ARG_ALIAS="a")) as server:
        assert slots(server) == (2, 600)
        assert server.get("/v1/models")["data"][0]["id"] != "a"


def test_variables_stand_for_flags_and_the_command_line_wins(links, mini_gguf, tmp_path):
    variables = {"MODEL": mini_gguf, "CTX_SIZE": "wrong", "N_PARALLEL": 2, "ALIAS": "mine", "TEMPERATURE": 0.25}
    variables |= {"ENDPOINT_SLOTS": 0, "EMBEDDINGS": "false", "THREADS": "", "LOG_FILE": tmp_path / "log"}
    variables |= {"CHAT_TEMPLATE": SHOWS_ARGUMENTS, "REASONING": "off"}
    variables = {f"LLAMA_ARG_{name}": value for name, value in variables.items()}
    key = {"headers": {"Authorization": "Bearer two"}}
    with start(links, "llama-server", "-c", 512, LLAMA_API_KEY="one,two", **variables) as server:
        assert server.request("GET", "/props").status == 401
        props = json.loads(server.request("GET", "/props", **key).body)
        settings = props["default_generation_settings"]
        assert (props["model_alias"], props["total_slots"], settings["n_ctx"]) == ("mine", 2, 256)
        assert (settings["params"]["temperature"], settings["params"]["repeat_last_n"]) == (0.25, 64)
        assert server.request("GET", "/slots", **key).status == 501
        assert prompt_of(server, **key) == "False  True ."
    assert (tmp_path / "log").read_text() == "".join(server.log)


@pytest.mark.parametrize(
    ("line", "variables", "cause"),
    [
        ("--lora a.gguf", {}, "--lora is not supported: "),
        ("--mirostat 2", {}, "--mirostat is not supported: "),
        ("--dry-multiplier 0.8", {}, "--dry-multiplier is not supported: "),
        ("--embd-normalize -1", {}, "--embd-normalize is not supported: "),
        ("--samplers top_k;infill", {}, "--samplers: names 'infill'"),
        ("--grammar root", {}, "--grammar is not supported: "),
        ("", {"LLAMA_ARG_RERANKING": 1}, "LLAMA_ARG_RERANKING is not supported: "),
        ("--pooling rank", {}, "--pooling: expected last, mean, cls or none"),
        ("", {"LLAMA_ARG_SSL_KEY_FILE": "key.pem"}, "LLAMA_ARG_SSL_KEY_FILE is not supported: "),
        ("", {"LLAMA_ARG_PORT": "http"}, "LLAMA_ARG_PORT: expected a whole number"),
        ("", {"LLAMA_ARG_KV_UNIFIED": "perhaps"}, "LLAMA_ARG_KV_UNIFIED: expected 1 or 0"),
        ("", {"LLAMA_API_KEY": ""}, "LLAMA_API_KEY: holds no key"),
        ("--host /run/llama.sock", {}, "--host: heron listens on TCP"),
        ("--host 127.0.0.1,::1", {}, "--host: give one host"),
        ("--chat-template llama3", {}, "--chat-template: 'llama3' is no Jinja template"),
        ("--chat-template {{", {}, "--chat-template: "),
        ("--chat-template-file absent", {}, "--chat-template-file: "),
        ("--reasoning-format deepseek-legacy", {}, "--reasoning-format: expected"),
        ("-hff a.gguf", {}, "--hf-file needs --hf-repo"),
        ("--offline -hf owner/absent", {}, "HF_HUB_OFFLINE"),
        ("--bogus", {}, "unknown flag '--bogus'; see 'llama-server --help'"),
    ],
)
def test_what_would_change_a_result_is_refused_by_name(links, line, variables, cause):
    port = [] if "LLAMA_ARG_PORT" in variables else ["--port", 0]
    assert cause in links.refusal("llama-server", "-m", NO_TEMPLATE, *port, *line.split(), **variables)


def test_the_log_file_says_why_the_server_did_not_start(links, tmp_path):
    message = links.refusal("llama-server", "-m", "absent.gguf", "--port", 0, LLAMA_ARG_LOG_FILE=tmp_path / "log")
    assert "absent.gguf" in message and message in (tmp_path / "log").read_text()


def test_a_model_from_the_hub_is_named_by_its_repository(links, smollm):
    with start(links, "llama-server", "--offline", "-hf", SMOLLM, "-c", 256, "--chat-template", "chatml") as server:
        assert server.get("/v1/models")["data"][0]["id"] == SMOLLM
        assert prompt_of(server) == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"


def test_reasoning_flags_override_the_templates_arguments_in_either_order(links, tmp_path):
    (tmp_path / "mine.jinja").write_text(SHOWS_ARGUMENTS)
    line = ["-rea", "on", "--reasoning-effort", "low", "--chat-template-file", tmp_path / "mine.jinja", "-c", 256]
    line += ["--chat-template-kwargs", '{"enable_thinking": false, "mood": "calm"}', "--no-reasoning-preserve"]
    with start(links, "llama-server", "-m", NO_TEMPLATE, *line) as server:
        assert prompt_of(server) == "True low False calm."


def test_reasoning_can_stay_in_the_answer(links, mini_gguf):
    with start(links, "llama-server", "-m", mini_gguf, "-c", 256, "--reasoning-format", "none") as server:
        message = reply_to(server, AUSTRIA)
    assert message["content"].endswith("about Austria.\n</think>\n\nThe capital of Austria is Vienna.")
    assert "reasoning_content" not in message


def test_cranes_short_flags_and_sizes(links, mini_gguf):
    line = ["-m", mini_gguf, "-c", 3, "--context", "1K", "-p", 1, "--host", "127.0.0.1", "--gpu-memory-limit", "8GiB"]
    with start(links, "crane-serve", *line, "--dtype", "f16", "--text-only", CRANE_ISQ="q4k") as server:
        info = server.get("/server_info")
        assert (info["max_concurrent"], info["max_seq_len"]) == (3, 1024)
        assert server.get("/v1/models")["data"][0]["id"] == mini_gguf.name
        assert server.get("/model_info")["dtype"].lower() == "q8_0"
    assert any(line.endswith(": --dtype, --text-only\n") for line in server.log)


def test_cranes_variables_and_a_key_that_is_made_up(links, smollm):
    line = ["--model-path", f"{smollm}/", "--host", "127.0.0.1", "--max-seq-len", 128, "--api-key"]
    with start(links, "crane-serve", *line, CRANE_ISQ="q8_0", CRANE_KV_QUANT="int4") as server:
        key = re.search(r"API key: ([0-9a-f]{32})\n", "".join(server.log))[1]
        headers = {"Authorization": f"Bearer {key}"}
        assert server.request("GET", "/v1/models").status == 401
        assert json.loads(server.request("GET", "/v1/models", headers=headers).body)["data"][0]["id"] == smollm.name
        assert json.loads(server.request("GET", "/model_info", headers=headers).body)["dtype"].lower() == "q8_0"
    assert "no KV type int4, so q8_0" in "".join(server.log)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--context lots", "--context: expected"),
        ("--gpu-memory-limit 8Q", "--gpu-memory-limit: expected"),
        ("--quant q2k", "--quant: heron runs Q2_K files but cannot make them"),
        ("--unix-socket /run/crane", "--unix-socket is not supported"),
    ],
)
def test_cranes_refusals(links, line, cause):
    assert cause in links.refusal("crane-serve", "-m", FOLDER, "--host", "127.0.0.1", "-p", 0, *line.split())


@pytest.mark.parametrize("limit", ["0.0001220703125", "1M", "1048576"])
def test_a_gpu_memory_limit_is_a_fraction_or_a_size(links, limit):
    line = ["-m", FOLDER, "--host", "127.0.0.1", "-p", 0, "--gpu-memory-limit", limit]
    assert "on the GPU, but --memory allows 1.0 MiB" in links.refusal(
        "crane-serve", *line, **with_gpu("gfx1201,memory=8192")
    )
