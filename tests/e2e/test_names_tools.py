"""llama-cli, llama-quantize, llama-bench, gdn_bench and topk_bench through links, and Crane's switches."""

import csv
import json
import re
import shutil
import sqlite3

import gguf
import pytest
from gpu import with_gpu
from paths import DATA

HYBRID = DATA / "tiny" / "qwen35" / "model.gguf"
PLAIN = ["--temp", 0, "-t", 1, "-rea", "off", "-c", 256]
TIMINGS = r"\n\n\[ Prompt: \d+\.\d t/s \| Generation: \d+\.\d t/s \]\n"
BRIEF = ["-m", HYBRID, "-p", 4, "-n", 0, "-r", 2, "-t", 1]

# The first line of the real llama-bench's CSV.
FIELDS = (
    "build_commit,build_number,cpu_info,gpu_info,backends,model_filename,model_type,model_size,model_n_params,n_batch,"
    "n_ubatch,n_threads,cpu_mask,cpu_strict,poll,type_k,type_v,n_gpu_layers,n_cpu_moe,split_mode,main_gpu,"
    "no_kv_offload,flash_attn,devices,tensor_split,tensor_buft_overrides,load_mode,lazy_mode,embeddings,no_op_offload,"
    "no_host,repack,fit_target,fit_min_ctx,n_prompt,n_gen,n_depth,test_time,avg_ns,stddev_ns,avg_ts,stddev_ts"
)


def test_a_single_turn_ends_with_the_timing_line_and_reads_no_input(links, mini_gguf):
    output = links.output("llama-cli", "-m", mini_gguf, *PLAIN, "-p", "Hello", "-st", "--simple-io", stdin="More\n")
    assert re.fullmatch(rf"Hello! How can I help\?{TIMINGS}", output)


def test_each_line_after_the_prompt_is_a_turn_of_one_chat(links, mini_gguf):
    line = ["-m", mini_gguf, *PLAIN, "-p", "My name is Pia.", "--no-reasoning-preserve"]
    output = links.output("llama-cli", *line, stdin="What is my name?\n/exit\nHello\n")
    assert re.split(TIMINGS, output) == ["Nice to meet you, Pia.", "Your name is Pia.", ""]


def test_piped_lines_may_end_as_on_windows_or_go_on_after_a_backslash(links, mini_gguf, mini_cases):
    [case] = [case for case in mini_cases if case["name"] == "rename"]
    lines = "Hello\r\n\r\n/clear\r\n" + case["messages"][0]["content"].replace("\n", "\\\r\n")
    output = links.output("llama-cli", "-m", mini_gguf, *PLAIN, "--no-show-timings", stdin=lines)
    assert output == f"Hello! How can I help?\n{case['content']}\n"
    assert "not UTF-8 at byte 3" in links.refusal("llama-cli", "-m", mini_gguf, *PLAIN, stdin="caf\udce9\n")


def test_a_prompt_from_a_file_or_with_escapes(links, mini_gguf, mini_cases, tmp_path):
    [case] = [case for case in mini_cases if case["name"] == "rename"]
    prompt = case["messages"][0]["content"]
    (tmp_path / "prompt").write_text(prompt + "\n")
    for given in ["-f", tmp_path / "prompt"], ["-p", prompt.replace("\n", r"\n").replace("{", r"\x7b")]:
        output = links.output("llama-cli", "-m", mini_gguf, *PLAIN, *given, "-st", "--no-show-timings")
        assert output == case["content"] + "\n"


@pytest.mark.parametrize("flag", ["-sys", "-sysf"])
def test_the_system_prompt_reaches_the_template(links, mini_gguf, tmp_path, flag):
    (tmp_path / "system").write_text("Be brief.\n")
    template = "{{ raise_exception(messages[0].role ~ ' said ' ~ messages[0].content ~ '!') }}"
    given = "Be brief." if flag == "-sys" else tmp_path / "system"
    line = ["-m", mini_gguf, *PLAIN, "--chat-template", template, flag, given, "-p", "Hi"]
    assert "system said Be brief.!" in links.refusal("llama-cli", *line)


@pytest.fixture(scope="module")
def original(links, tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "tiny.gguf"
    links.output("heron", "bench", "--shape", "tiny:BF16", "--save", path)
    return path


def types_in(path):
    tensors = gguf.GGUFReader(path).tensors
    return {
        each.name.removesuffix(".weight"): each.tensor_type.name for each in tensors if each.tensor_type.name != "F32"
    }


def test_every_form_of_the_operands_writes_what_heron_quantize_does(links, original, tmp_path):
    model = shutil.copy(original, tmp_path)
    links.output("heron", "quantize", model, tmp_path / "heron.gguf", "Q4_K_M")
    output = links.output("llama-quantize", model, tmp_path / "named.gguf", "q4_k")
    assert re.fullmatch(
        r"\nllama_quantize: quantize time = +[\d.]+ ms\nllama_quantize:    total time = +[\d.]+ ms\n", output
    )
    links.output("llama-quantize", model, tmp_path / "numbered.gguf", 15, 2)
    links.output("llama-quantize", "--allow-requantize", model, "Q4_K_M", 1)
    for name in "named", "numbered", "ggml-model-Q4_K_M":
        assert (tmp_path / f"{name}.gguf").read_bytes() == (tmp_path / "heron.gguf").read_bytes()


def test_a_dry_run_gives_the_size_and_writes_nothing(links, original, tmp_path):
    log = links.run("llama-quantize", "--dry-run", original, tmp_path / "out.gguf", "Q8_0").stderr
    assert not list(tmp_path.iterdir())
    links.output("llama-quantize", original, tmp_path / "out.gguf", "Q8_0")
    size = sum(tensor.n_bytes for tensor in gguf.GGUFReader(tmp_path / "out.gguf").tensors)
    assert re.search(r"quant size  = +([\d.]+) MiB", log)[1] == f"{size / 2**20:.2f}"


SPREAD = dict.fromkeys(["output", "blk.2.attn_qkv", "blk.2.ffn_down", "blk.3.attn_v", "blk.3.ffn_down"], "Q6_K")


# The real llama-quantize chooses the same types.
@pytest.mark.parametrize(
    ("options", "unusual"),
    [
        ("--pure", {}),
        ("--leave-output-tensor", SPREAD | {"output": "BF16"}),
        ("--output-tensor-type q8_0 --token-embedding-type f16", SPREAD | {"output": "Q8_0", "token_embd": "F16"}),
        (
            r"--pure --tensor-type blk\.[13]\.ffn_up=q5_1 --tensor-type-file RULES",
            {"blk.1.ffn_up": "Q5_1", "blk.3.ffn_up": "Q5_1", "blk.0.ffn_up": "Q4_0", "blk.3.attn_v": "Q8_0"},
        ),
    ],
)
def test_exceptions_to_a_mix(links, original, tmp_path, options, unusual):
    (tmp_path / "rules").write_text("[01].ffn_up=q4_0\r\n  attn_v=Q8_0\n")
    options = options.replace("RULES", str(tmp_path / "rules")).split()
    links.output("llama-quantize", *options, original, tmp_path / "out.gguf", "Q4_K_M")
    assert {name: kind for name, kind in types_in(tmp_path / "out.gguf").items() if kind != "Q4_K"} == unusual


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("IN IQ4_XS", "runs IQ4_XS files but cannot make them"),
        ("IN IQ4_XS 7", "runs IQ4_XS files but cannot make them"),
        ("IN OUT COPY", "unknown type 'COPY'"),
        ("IN OUT Q8_0 many", "THREADS: expected"),
        ("IN IN Q8_0", "exists already"),
        ("--tensor-type attn_q IN OUT Q8_0", "expected NAME=TYPE"),
        ("--tensor-type attn_(=q8_0 IN OUT Q8_0", "no regular expression"),
        ("--output-tensor-type q2_k IN OUT Q8_0", "not 'q2_k'"),
        ("--tensor-type attn_q=iq4_xs IN OUT Q8_0", "not 'iq4_xs'"),
        ("--prune-layers 1 IN OUT Q8_0", "--prune-layers is not supported"),
        ("--pure FOLDER OUT Q8_0", "only for a GGUF"),
    ],
)
def test_llama_quantizes_refusals(links, original, tmp_path, line, cause):
    paths = {"IN": original, "OUT": tmp_path / "out.gguf", "FOLDER": HYBRID.parent / "model"}
    assert cause in links.refusal("llama-quantize", *(paths.get(word, word) for word in line.split()))
    assert not list(tmp_path.iterdir())


def test_the_table_is_llama_benchs(links):
    line = ["-m", HYBRID, "-p", 4, "-n", 2, "-pg", "3,2", "-d", 8, "-r", 2, "-t", 1, "-ctk", "f16,q8_0", "-fa", "0,1"]
    head, rule, *rows, blank, build = links.output("llama-bench", *line).splitlines()
    # As the real one prints them.
    assert head == (
        "| model                          |       size |     params | backend    | threads | type_k |            test "
        "|                  t/s |"
    )
    assert rule == (
        "| ------------------------------ | ---------: | ---------: | ---------- | ------: | -----: | --------------: "
        "| -------------------: |"
    )
    assert {len(row) for row in rows} == {len(head)}
    cell = r"\| qwen35 .* \| +[\d.]+ MiB \| +[\d.]+ M \| CPU +\| +1 \| +(\w+) \| +(.*) \| +[\d.]+ ± [\d.]+ \|"
    tests = ["pp4 @ d8", "tg2 @ d8", "pp3+tg2 @ d8"]
    assert [re.fullmatch(cell, row).groups() for row in rows] == [(kv, t) for kv in ("f16", "q8_0") for t in tests]
    assert blank == "" and re.fullmatch(r"build: \w+ \(0\)", build)


def test_json_has_llama_benchs_fields_and_types(links):
    result = links.run("llama-bench", *BRIEF, "-pg", "3,2", "-ngl", 0, "-o", "json", "-oe", "jsonl")
    rows = json.loads(result.stdout)
    assert rows == [json.loads(line) for line in result.stderr.splitlines() if line.startswith("{")]
    assert [(row["n_prompt"], row["n_gen"]) for row in rows] == [(4, 0), (3, 2)]
    for row in rows:
        assert list(row) == [*FIELDS.split(","), "samples_ns", "samples_ts"]
        assert (row["n_gpu_layers"], row["tensor_split"], row["embeddings"]) == (0, "0.00", False)
        rates = [1e9 * (row["n_prompt"] + row["n_gen"]) / time for time in row["samples_ns"]]
        assert row["samples_ts"] == pytest.approx(rates, rel=1e-3)


def test_csv_and_sql_keep_a_name_with_quotes(links, tmp_path):
    model = shutil.copy(HYBRID, tmp_path / 'it\'s "mine".gguf')
    lines = links.output("llama-bench", *BRIEF, "-m", model, "-o", "csv").splitlines()
    assert lines[0] == FIELDS
    rows = [(row["model_filename"], row["repack"]) for row in csv.DictReader(lines)]
    assert rows == [(str(HYBRID), "1"), (str(model), "1")]
    database = sqlite3.connect(":memory:")
    database.executescript(links.output("llama-bench", *BRIEF, "-m", model, "-o", "sql"))
    rows = database.execute("SELECT model_filename, n_prompt FROM llama_bench").fetchall()
    database.close()
    assert rows == [(str(HYBRID), 4), (str(model), 4)]


def test_a_bad_value_in_a_list_is_refused_before_any_test_runs(links):
    assert links.refusal("llama-bench", *BRIEF, "-ctv", "f16,q9").startswith("-ctv: expected")
    assert links.refusal("llama-bench", *BRIEF, "-pg", "4").startswith("-pg: expected")


@pytest.mark.parametrize("portable", ["", "0"])
def test_gdn_bench_prints_cranes_line(links, portable):
    result = links.run("gdn_bench", 2, 16, 32, 64, 3, CRANE_GDN_PORTABLE=portable)
    line = r"GDN recurrence  BH=2 S=16 K=32 V=64  ->  \d+\.\d{3} ms/iter   \(\d+ GFLOP/s\)\n"
    assert re.fullmatch(line, result.stdout)
    assert ("portable path" in result.stderr) == bool(portable)


@pytest.mark.parametrize("on_host", ["0", "1"])
def test_topk_bench_prints_cranes_lines(links, on_host):
    result = links.run("topk_bench", 5000, CRANE_TOPK_HOST=on_host)
    labels = re.findall(r"^(.{22}) N=5000 K=40  ->  [ \d]{6}\.\d µs ± \d+\.\d$", result.stdout, re.M)
    assert labels == ["topk_indices (gpu)    ", "portable (host sort)  "] and result.stdout.count("\n") == 2
    assert ("host's" in result.stderr) == (on_host == "1")


def test_crane_prof_gives_means_for_each_kind_of_pass(links):
    log = links.run("llama-bench", *BRIEF, "-n", 3, CRANE_PROF=1, CRANE_PROF_EVERY=3).stderr
    heads = re.findall(
        r"\[crane-prof\] (\w+) n=3 tokens=(\d+) \| enqueue (\S+) ms  wall (\S+) ms  enqueue/wall \d+%", log
    )
    assert [head[:2] for head in heads] == [("prefill", "12"), ("decode", "3"), ("decode", "3")]
    passes = re.findall(r"\[crane-prof\]   pass:  (embed .*) \| sum (\S+) ms", log)
    for (*_, enqueue, wall), (ops, total) in zip(heads, passes, strict=True):
        assert sum(map(float, ops.split()[1::2])) == pytest.approx(float(total), abs=0.04)
        assert float(total) <= float(enqueue) <= float(wall)
    assert "profile:" not in log


def test_rocblas_layer_counts_the_shapes_that_the_profile_times(links):
    counted = links.run("llama-bench", *BRIEF, ROCBLAS_LAYER=4).stderr
    timed = links.run("llama-bench", *BRIEF, HERON_PROF=1).stderr
    shapes = re.findall(r"profile: matmul, (.* calls)\n", counted)
    assert len(shapes) > 3 and sorted(shapes) == sorted(re.findall(r"profile: matmul, (.* calls), ", timed))
    assert "profile: pass" not in counted
    assert "profile" not in links.run("llama-bench", *BRIEF, ROCBLAS_LAYER=2).stderr


def test_cranes_profiles_cost_a_gpu_no_further_call(links, tmp_path):
    """Crane's compose file always sets ROCBLAS_LAYER."""
    counts = []
    for variables in {}, {"ROCBLAS_LAYER": 4, "CRANE_PROF": 1}:
        line = ["-m", HYBRID, "-p", 0, "-n", 3, "-r", 1]
        table = links.output("llama-bench", *line, **with_gpu("amd", counts=tmp_path / "counts"), **variables)
        assert "| backend    | ngl |" in table and "| ROCm       |  -1 |" in table
        counts.append(json.loads((tmp_path / "counts").read_text()))
    assert counts[0] == counts[1]


def test_llama_bench_spells_its_lists_of_cards_with_slashes(links):
    line = [
        "-m",
        HYBRID,
        "-p",
        2,
        "-n",
        0,
        "-r",
        1,
        "-dev",
        "ROCm0/ROCm2",
        "-sm",
        "none,layer",
        "-ts",
        "3/1",
        "-o",
        "json",
    ]
    result = links.run("llama-bench", *line, **with_gpu("gfx1151 gfx1151 gfx1151"), ROCBLAS_LAYER=4)
    rows = [(row["split_mode"], row["devices"], row["tensor_split"]) for row in json.loads(result.stdout)]
    assert rows == [("none", "ROCm0/ROCm2", "3.00/1.00"), ("layer", "ROCm0/ROCm2", "3.00/1.00")]
    alone, shared = re.findall(r"device: (.*)", result.stderr)
    assert alone.count("gfx1151") == 1 and shared != alone
