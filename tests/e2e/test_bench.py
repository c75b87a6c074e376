"""What heron bench runs and how it reports. No test looks at how fast anything was."""

import json
import os
import re
import resource
import signal
import subprocess
import sys

import gguf
import numpy as np
import pytest
from gpu import with_gpu
from paths import DATA, HERON, ROOT, TINY

HYBRID, DENSE = DATA / "tiny" / "qwen35" / "model.gguf", DATA / "tiny" / "llama" / "model"


def bench(*arguments, **environment):
    return subprocess.run([HERON, "bench", *arguments], capture_output=True, text=True, env=os.environ | environment)


def cells(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def test_json_has_every_combination_under_llama_benchs_names():
    flags = ["-p", "4,600", "-n", "3", "-d", "0-40+40", "-t", "1", "-t", "2", "-r", "2", "-o", "json"]
    rows = json.loads(bench("-m", f"{HYBRID},{DENSE}", *flags).stdout)
    assert [
        tuple(row[key] for key in ("model_filename", "n_threads", "n_depth", "n_prompt", "n_gen")) for row in rows
    ] == [
        (str(model), threads, depth, *test)
        for model in (HYBRID, DENSE)
        for threads in (1, 2)
        for depth in (0, 40)
        for test in ((4, 0), (600, 0), (0, 3))
    ]
    for row in rows:
        rates = [(row["n_prompt"] + row["n_gen"]) * 1e9 / time for time in row["samples_ns"]]
        assert len(rates) == 2
        assert row["samples_ts"] == pytest.approx(rates, rel=1e-3)
        assert row["avg_ts"] == pytest.approx(sum(rates) / 2, rel=1e-3)


def test_the_table_names_the_kernels_that_ran():
    header, _, *rows = cells(bench(HYBRID, "-p", "1-4*2", "-n", "2", "-d", "5", HERON_KERNELS="portable").stdout)
    assert [row[header.index("test")] for row in rows] == ["pp1 @ d5", "pp2 @ d5", "pp4 @ d5", "tg2 @ d5"]
    assert {row[header.index("backend")] for row in rows} == {"CPU portable"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a model"),
        ([HYBRID, "-p", "5-2"], "5-2"),
        ([HYBRID, "-p", "0-8*2"], "0-8*2"),
        ([HYBRID, "-n", "1-1000"], "more than 256"),
        ([HYBRID, "-t", "0"], "from 1"),
        ([HYBRID, "-o", "csv"], "md or json"),
        ([HYBRID, "--fast"], "--fast"),
        ([HYBRID, "--rows", "65"], "from 1 to 64"),
        (["--shape", "qwen3-5b"], "qwen3.8-27b"),
        (["--shape", "tiny:Q3_K_M"], "Q4_K_M, Q4_K_S, Q5_K_M"),
        ([HYBRID, "--save", "unwritten.gguf"], "needs one --shape"),
        (["--shape", "tiny", "--save", "no/such/folder.gguf"], "No such file"),
        (["gdn", "2", "many"], "S: expected a whole number"),
        (["gdn", "2", "2", "513"], "K: expected a whole number from 1 to 512"),
        (["gdn", "128", "65536"], "limit"),
        (["topk", "9", "257"], "from 1 to 256"),
        (["topk", "9", "2", "1", "1"], "unexpected argument"),
    ],
)
def test_bad_flags(arguments, cause):
    result = bench(*arguments)
    assert result.returncode != 0 and not result.stdout
    assert cause in result.stderr and result.stderr.count("\n") == 1


def test_unknown_kernels_are_refused_with_the_choices():
    result = bench(HYBRID, HERON_KERNELS="sse9")
    assert result.returncode != 0 and "sse9" in result.stderr and "portable" in result.stderr


def compare(*arguments):
    sizes = ["-p", "8", "-n", "2", "-d", "16", "-t", "1"]
    command = [sys.executable, ROOT / "bench" / "compare.py", HYBRID, "--heron", HERON, *sizes, *arguments]
    head, _, *rows = cells(subprocess.check_output(command, text=True))
    return head, {name: [float(cell) for cell in figures] for _, name, *figures, _ in rows}


def test_the_comparison_gives_ratios_to_the_best_peer(tmp_path):
    folders = [tmp_path / name / "build" / "bin" for name in ("first", "second")]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "llama-bench").symlink_to(HERON)
    head, rows = compare(*(f"--peer={folder}" for folder in folders), "--work", "speed,depth,start", "--rounds", "1")
    assert head[2:5] == ["heron", "first", "second"]
    speeds, costs = ["prefill 8", "decode", "prefill 8 at 16", "decode at 16"], ["first token, ms", "peak memory, MB"]
    assert list(rows) == speeds + costs
    for name, (ours, *peers, ratio) in rows.items():
        assert ratio == pytest.approx(ours / max(peers) if name in speeds else min(peers) / ours, rel=0.03, abs=0.01)


IK_PROGRAMS = {
    "llama-bench": "  -rtr, --run-time-repack <0|1>       (default: 0)",
    "llama-batched-bench": """
|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |      T s |    S t/s |
|-------|--------|------|--------|----------|----------|----------|----------|----------|----------|
|     1 |      2 |    4 |     12 |    0.400 |    10.00 |    0.320 |    25.00 |    0.720 |    16.67 |
|     1 |      2 |    8 |     24 |    0.400 |    20.00 |    0.400 |    40.00 |    0.800 |    30.00 |""",
    "llama-sweep-bench": """
|    PP |     TG |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |
|-------|--------|--------|----------|----------|----------|----------|
|     8 |      2 |      0 |    0.040 |   200.00 |    0.040 |    50.00 |
|     8 |      2 |     16 |    0.080 |   100.00 |    0.100 |    20.00 |""",
}


def test_the_comparison_knows_ik_llama_cpp_and_reads_its_tables(tmp_path):
    for name, text in IK_PROGRAMS.items():
        stream = "" if name == "llama-bench" else ">&2"
        needs_flag = 'case "$*" in --help|*" -rtr "*) ;; *) exit 1;; esac'
        (tmp_path / name).write_text(f"#!/bin/sh\n{needs_flag}\necho '{text}' {stream}\n")
        (tmp_path / name).chmod(0o755)
    _, rows = compare("--peer", tmp_path, "--work", "users,depth", "--rounds", "1")
    theirs = {name: figures[1] for name, figures in rows.items()}
    assert theirs == {"4 users": 25, "8 users": 40, "prefill 8 at 16": 100, "decode at 16": 20}


@pytest.mark.parametrize(("flags", "prompts"), [([], 1), (["--apart"], 3)])
def test_rows_that_are_apart_each_have_their_own_prompt(flags, prompts):
    result = bench(HYBRID, "-p", "0", "-n", "5", "-d", "40", "--rows", "3", "-r", "1", *flags, HERON_PROF="1")
    passes = re.findall(r"pass \d+, (\d+) rows, (\d+) output rows", result.stderr)
    assert passes == [("40", "1")] * prompts + [("3", "3")] * 4


def test_sliding_sequences_that_are_apart_fit_on_a_gpu_at_a_depth_past_a_step():
    arguments = ("-p", "0", "-n", "2", "-d", "2200", "--rows", "2", "--apart", "-r", "1")
    result = bench(TINY / "gemma3" / "model.gguf", *arguments, **with_gpu())
    assert result.returncode == 0, result.stderr


def test_steps_of_several_rows_and_the_shares_of_the_ceilings():
    result = bench(
        "--shape", "TINY:q8_0", "-p", "5", "-n", "12", "--rows", "1,8", "-r", "1", "-ctk", "q8_0", "-o", "json"
    )
    prompt, *generations = rows = json.loads(result.stdout)
    assert [(row["n_prompt"], row["n_gen"], row["step_rows"]) for row in rows] == [(5, 0, 512), (0, 12, 1), (0, 16, 8)]
    assert (prompt["model_filename"], prompt["type_k"]) == ("tiny:Q8_0", "q8_0")
    assert re.match(r"device: .+\nceilings: .+\nloaded ", result.stderr)
    embedding, ffn = 1024 * 256, 3 * 512 * 256
    norms, gdn_floats = 11 * 256, 3 * (512 * 4 + 2 + 2 + 128)  # which are no matrices
    multiplied = prompt["model_n_params"] - 2 * embedding - ffn - norms - gdn_floats
    assert prompt["share"] == pytest.approx(multiplied * prompt["avg_ts"] / prompt["device_multiply_adds_per_second"])
    for row in generations:
        read = (row["model_size"] - embedding * 34 / 32) * row["avg_ts"] / row["step_rows"]
        assert row["share"] == pytest.approx(read / row["device_bytes_per_second"])


SENSITIVE = {"output", "blk.2.attn_qkv", "blk.2.ffn_down", "blk.3.attn_v", "blk.3.ffn_down"}


# The tensors with more bits are those that llama-quantize chose for this shape.
@pytest.mark.parametrize(
    ("mix", "usual", "in_q6_k"),
    [
        ("Q4_K_M", "Q4_K", SENSITIVE),
        ("Q5_K_M", "Q5_K", SENSITIVE),
        ("Q4_0", "Q4_0", {"output"}),
        *((name, name, set()) for name in ("Q6_K", "Q8_0", "F16", "BF16")),
    ],
)
def test_a_saved_shape_has_the_usual_types_and_rows_of_about_unit_length(tmp_path, mix, usual, in_q6_k):
    assert bench("--shape", f"tiny:{mix}", "--save", tmp_path / "tiny.gguf").returncode == 0
    assert os.listdir(tmp_path) == ["tiny.gguf"]
    reader = gguf.GGUFReader(tmp_path / "tiny.gguf")
    assert reader.fields["general.file_type"].contents() == gguf.LlamaFileType[f"MOSTLY_{mix}"]
    for tensor in reader.tensors:
        if len(tensor.shape) == 2 and "conv1d" not in tensor.name:
            name = tensor.name.removesuffix(".weight")
            is_gate = name.endswith(("ssm_alpha", "ssm_beta"))
            assert tensor.tensor_type.name == ("F32" if is_gate else "Q6_K" if name in in_q6_k else usual)
            lengths = np.linalg.norm(gguf.dequantize(tensor.data, tensor.tensor_type), axis=1)
            assert is_gate or 0.7 < lengths.mean() < 1.6


def test_saving_neither_replaces_a_file_nor_leaves_part_of_one(tmp_path):
    (tmp_path / "mine.gguf").write_text("mine")
    assert "exists already" in bench("--shape", "tiny", "--save", tmp_path / "mine.gguf").stderr

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    command = [HERON, "bench", "--shape", "tiny", "--save", tmp_path / "large.gguf"]
    result = subprocess.run(command, preexec_fn=limit_files, capture_output=True, text=True)
    assert result.returncode == 1 and "File too large" in result.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"mine.gguf": "mine"}


@pytest.mark.parametrize(("variable", "arms"), [("0", ["fused", "portable"]), ("1", ["portable", "portable"])])
def test_gdn(variable, arms):
    output = bench("gdn", "2", "520", "19", "40", "3", "-t", "2", HERON_GDN_PORTABLE=variable).stdout
    assert re.findall(r"BH=2 S=520 K=19 V=40  ->  [\d.]+ ms/iter   \(\d+ GFLOP/s\)  (\w+)", output) == arms


@pytest.mark.parametrize(("variable", "arms"), [("0", ["device", "host"]), ("1", ["host", "host"])])
def test_topk(variable, arms):
    output = bench("topk", "5000", HERON_TOPK_HOST=variable).stdout
    assert re.findall(r"\((\w+)\) +N=5000 K=40  -> +[\d.]+ µs ± [\d.]+", output) == arms


def test_the_profile_has_each_pass_and_each_matmul_shape():
    log = bench("--shape", "tiny:Q8_0", "-p", "7", "-n", "0", "-r", "2", "--cpu", HERON_PROF="1").stderr
    passes = re.findall(r"profile: pass (\d), 7 rows, 1 output rows: submit ([\d.]+) \+ device [\d.]+ ms; (.*)", log)
    assert [number for number, *_ in passes] == ["1", "2", "3"]
    for _, total, ops in passes:
        names, counts, times = zip(*re.findall(r"(\w+) x(\d+) ([\d.]+) \+", ops), strict=True)
        assert dict(zip(names, map(int, counts), strict=True)).items() >= {("matmul", 17), ("attention", 1), ("gdn", 3)}
        assert sum(map(float, times)) == pytest.approx(float(total), abs=0.005)
    calls = dict(re.findall(r"profile: matmul, (.*): (\d+) calls", log))
    assert calls["7 rows, 256 columns, outputs 512 Q8_0 + 512 Q8_0"] == "9"
    assert calls["1 rows, 256 columns, outputs 1024 Q8_0"] == "3"
    assert sum(map(int, calls.values())) == 3 * 17


@pytest.mark.parametrize(
    ("arguments", "kernel"),
    [
        (["topk", "5000", "40", "2"], "top_k_merge"),
        (["gdn", "2", "9", "32", "32", "2"], "gdn_recur_8x4"),
        (["gdn", "2", "9", "32", "32", "2"], "gdn_unfused"),
    ],
)
def test_a_wrong_result_on_a_gpu_gets_no_time(arguments, kernel):
    assert bench(*arguments, **with_gpu()).stdout.count("->") == 2
    result = bench(*arguments, **with_gpu(faults=f"wrong={kernel}"))
    assert result.returncode == 1 and "wanted" in result.stderr and "->" not in result.stdout


def test_a_model_split_between_a_gpu_and_the_cpu_is_profiled_and_has_no_share():
    flags = ["-ngl", "2", "-p", "3", "-n", "0", "-r", "1", "-o", "json"]
    result = bench(HYBRID, *flags, **with_gpu("amd"), HERON_PROF="1")
    [row] = json.loads(result.stdout)
    assert (row["kernels"], row["n_gpu_layers"], row["share"]) == ("gfx1201", 2, 0)
    assert result.stderr.count("profile: pass 2, 3 rows") == 2
