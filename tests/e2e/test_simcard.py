"""The simulated card itself: its arithmetic against the host's, its counts, and that each of its checks can fail."""

import ctypes
import json
import pickle
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from amd import CHIPS, builds_clang, finding, linker, on_cards

pytestmark = pytest.mark.amd

# Of the words a, b and c, and the same as the floats x, y and z. The compiler chooses the instructions.
EXPRESSIONS = """
    bits(x / y); bits(__builtin_sqrtf(x)); bits(__builtin_fmaf(x, y, -z)); bits(x * y + z); bits(__builtin_fabsf(x) - y)
    bits(__builtin_floorf(x)); bits(__builtin_rintf(x)); bits(x != x || y != y || x == y ? 0 : __builtin_fmaxf(x, y))
    bits((float)a); bits((float)(int)a); x > -1e9f && x < 1e9f ? (int)x : 0; x < y; !(x >= y); __builtin_isinf(x) != 0
    bits((_Float16)x); bits(half(a)); bits(half(a >> 16) * half(b)); bits(half(a) + half(b >> 16))
    bits(__builtin_fmaf(half(a), y, -(float)half(c >> 16))); bits((float)(a >> 8 & 255))
    a / (b | 1); a % (b >> 20 | 1); (int)a / (int)(b >> 8 | 1); (u64)a * b >> 32; (long)(int)a * (int)b >> 32
    (((u64)a << 32 | b) + ((u64)c << 20)) >> 9; ((u64)a << 32 | b) >> (c & 63); ((u64)a << 32 | b) < ((u64)c << 32 | a)
    (int)a >> (b & 31); a << (b & 31) | c; a >> 7 & 31; (int)(a << 3) >> 20; (a & b) | (~a & c); a << 8 | b >> 24
    ((int)(a << 8) >> 8) * ((int)(b << 8) >> 8) + c; (a & 0xff00) | (b >> 24) | (c << 16); (short)a < (short)b ? a : c
    __builtin_popcount(a); __builtin_clz(a | 1); __builtin_ctz(a | 1 << 31); __builtin_bitreverse32(a)
    __builtin_bswap32(a); a < b ? a : b; (int)a > (int)b ? a : b; (unsigned short)(a * b) >> 3
"""
EXPRESSIONS = [part.strip() for line in EXPRESSIONS.strip().splitlines() for part in line.split(";")]
ARITHMETIC = """
typedef unsigned u32;
typedef unsigned long u64;
#define INLINE static inline __attribute__((always_inline))
INLINE u32 bits(float x) { return x != x ? 0x7fc00000 : __builtin_bit_cast(u32, x); }
INLINE _Float16 half(u32 a) { return __builtin_bit_cast(_Float16, (unsigned short)a); }
INLINE void compute(u32 *restrict out, const u32 *restrict in, int i) {
    const u32 a = in[3 * i], b = in[3 * i + 1], c = in[3 * i + 2];
    const float x = __builtin_bit_cast(float, a), y = __builtin_bit_cast(float, b), z = __builtin_bit_cast(float, c);
    out += i * COUNT;
    RESULTS
}
""".replace("COUNT", str(len(EXPRESSIONS))).replace("RESULTS", "".join(f"*out++ = {e};" for e in EXPRESSIONS))

# Each control, and the lane that a lane reads under it: within its row of 16, or None.
DPP = {
    0x1B: lambda lane: lane ^ 3,
    0x103: lambda lane: lane + 3 if lane % 16 < 13 else None,
    0x112: lambda lane: lane - 2 if lane % 16 >= 2 else None,
    0x125: lambda lane: lane // 16 * 16 + (lane - 5) % 16,
    0x140: lambda lane: lane // 16 * 16 + 15 - lane % 16,
    0x141: lambda lane: lane // 8 * 8 + 7 - lane % 8,
    0x157: lambda lane: lane // 16 * 16 + 7,
    0x169: lambda lane: lane ^ 9,
}

KERNELS = f"""{ARITHMETIC}
#define KERNEL(name) __attribute__((amdgpu_kernel, visibility("protected"))) \\
    void name(u32 *restrict out, const u32 *restrict in)
#define THREAD __builtin_amdgcn_workitem_id_x()
#define BLOCK __builtin_amdgcn_workgroup_id_x()
#define BARRIER(...) __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", ##__VA_ARGS__); \\
    __builtin_amdgcn_s_barrier(); __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", ##__VA_ARGS__)
static volatile u32 __attribute__((address_space(3), loader_uninitialized)) shared[64];

KERNEL(in_lanes) {{ compute(out, in, BLOCK * 32 + THREAD); }}
KERNEL(in_scalars) {{ if (THREAD == 0) compute(out, in, BLOCK); }}
KERNEL(dpp) {{
    const int value = THREAD + 100;
    out += THREAD;
    {"".join(f"*out = value + __builtin_amdgcn_update_dpp(0, value, {c}, 15, 15, 1); out += 32;" for c in DPP)}
}}
KERNEL(scratch) {{
    u32 table[100];
    for (int i = 0; i < 100; i++)
        table[in[i] % 100] = i + THREAD;
    out[THREAD] = table[in[THREAD] % 100];
}}

KERNEL(lds_ordered) {{ shared[THREAD] = THREAD; BARRIER("local"); out[THREAD] = shared[63 - THREAD]; }}
KERNEL(lds_read_early) {{ shared[THREAD] = THREAD; out[THREAD] = shared[63 - THREAD]; }}
KERNEL(lds_written_early) {{ shared[THREAD] = 1; BARRIER("local"); shared[THREAD] = shared[63 - THREAD]; }}
KERNEL(global_ordered) {{ out[THREAD] = THREAD; BARRIER(); u32 v = out[63 - THREAD]; BARRIER(); out[THREAD] = v; }}
KERNEL(global_not_fenced) {{ out[THREAD] = THREAD; BARRIER("local"); out[64 + THREAD] = out[63 - THREAD]; }}
KERNEL(blocks_share_a_byte) {{ ((char *)out)[BLOCK * 63 + THREAD] = 1; }}
KERNEL(blocks_share_words) {{ ((char *)out)[2 * THREAD + BLOCK] = 1; }}
KERNEL(atomics) {{ __atomic_fetch_add(out, 1, __ATOMIC_RELAXED); }}

// Each block stores a word for each thread, and the one that is number `n` to arrive adds up all three blocks'.
#define ARRIVE(last, n, release, acquire) \\
    out[BLOCK * 32 + THREAD + 32] = BLOCK + 1; release; __builtin_amdgcn_s_barrier(); \\
    if (THREAD == 0) shared[0] = __builtin_amdgcn_atomic_inc32(out + 1, last, __ATOMIC_RELAXED, "agent"); \\
    BARRIER("local"); \\
    if (shared[0] == n) {{ acquire; out[0] = out[32 + THREAD] + out[64 + THREAD] + out[96 + THREAD]; }}
#define RELEASE __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent")
#define ACQUIRE __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent")
KERNEL(arrives_last) {{ ARRIVE(2, 2, RELEASE, ACQUIRE) }}
KERNEL(all_arrive) {{ ARRIVE(89, 89, RELEASE, ACQUIRE) }}
KERNEL(arrives_second) {{ ARRIVE(2, 1, RELEASE, ACQUIRE) }}
KERNEL(arrives_unreleased) {{ ARRIVE(2, 2, __asm__ volatile("" ::: "memory"), ACQUIRE) }}
KERNEL(arrives_unacquired) {{ ARRIVE(2, 2, RELEASE, ) }}

KERNEL(loads_past_the_end) {{ out[THREAD] = in[THREAD + 65]; }}
KERNEL(stores_past_the_end) {{ ((char *)out)[THREAD + 449] = 1; }}
KERNEL(past_the_lds) {{ shared[THREAD + 1] = 1; }}

KERNEL(drops_fresh) {{ const u32 v = ((volatile u32 *)in)[THREAD]; out[THREAD] = THREAD < 64 ? 7 : v; }}
KERNEL(adds_fresh) {{ out[THREAD] = in[THREAD] + 1; }}
KERNEL(adds_fresh_lds) {{ out[THREAD] = shared[THREAD] + 1; }}
KERNEL(indexes_by_fresh) {{ out[in[0] % 8] = 1; }}
KERNEL(loops_by_fresh) {{ for (u32 i = 0; i < in[0] % 8; i++) __asm__ volatile("s_nop 0"); }}

KERNEL(sine) {{ out[THREAD] = bits(__builtin_amdgcn_sinf(THREAD)); }}
KERNEL(no_instruction) {{ __asm__ volatile(".long 0xffffffff"); }}

KERNEL(chain) {{ out[BLOCK * 64 + THREAD] = in[in[in[in[THREAD]]]]; }}
KERNEL(batch) {{ out[BLOCK * 64 + THREAD] = in[THREAD] + in[THREAD + 64] + in[THREAD + 128] + in[THREAD + 192]; }}
"""
THREE_WAVES = {"blocks": 3, "threads": 32}


class Card:
    def __init__(self, chip, folder):
        self.chip, self.folder = chip, folder
        target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-mcode-object-version=5", "-nogpulib"]
        self.compile(KERNELS, *target, "-c", "-o", folder / "kernels.o")
        subprocess.run([linker(), "-shared", folder / "kernels.o", "-o", folder / "kernels"], check=True)

    def compile(self, source, *flags):
        command = [builds_clang(), "-O2", "-ffp-contract=off", "-fno-math-errno", "-xc", "-", *flags]
        subprocess.run(command, input=source, text=True, check=True)

    def attempt(self, kernel, output=bytes(512), given=bytes(512), blocks=1, threads=64, **options):
        job = ((self.folder / "kernels").read_bytes(), kernel, blocks, threads, [output, given])
        command, env = (
            [sys.executable, Path(__file__).with_name("hip_launch.py")],
            on_cards(self.folder, self.chip, **options),
        )
        result = subprocess.run(command, input=pickle.dumps(job), capture_output=True, env=env)
        result.stderr = result.stderr.decode()
        return result

    def run(self, *arguments, **options):
        result = self.attempt(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return np.frombuffer(pickle.loads(result.stdout), np.uint32)

    def counts(self, kernel, *arguments, **options):
        self.run(kernel, *arguments, counts=self.folder / "counts", **options)
        launches = map(json.loads, (self.folder / "counts").read_text().splitlines())
        return next(launch for launch in launches if launch["kernel"] == kernel)


@pytest.fixture(scope="module", params=CHIPS)
def card(request, tmp_path_factory):
    return Card(request.param, tmp_path_factory.mktemp("card"))


def operands():
    """Triples of words: any bits, floats of ordinary size, and every pair of the floats at which something changes."""
    random = np.random.default_rng(1)
    edges = np.float32([0, 1e-45, 1e-40, 1.2e-38, 1e-32, 6e-8, 0.5, 1, 2.5, 65520, 1e30, 1e38, 3.4e38, np.inf, np.nan])
    edges = np.concatenate([edges, -edges]).view(np.uint32)
    pairs = np.stack([*(axis.ravel() for axis in np.meshgrid(edges, edges)), random.choice(edges, edges.size**2)], 1)
    ordinary = random.normal(0, 10, (1024, 3)).astype(np.float32).view(np.uint32)
    return np.concatenate([pairs, ordinary, random.integers(0, 1 << 32, (8192, 3), np.uint32)])[:8192]


@pytest.mark.parametrize(("kernel", "per_block"), [("in_lanes", 32), ("in_scalars", 1)])
def test_arithmetic_equals_the_hosts(card, kernel, per_block):
    given, wanted = operands(), np.zeros((8192, len(EXPRESSIONS)), np.uint32)
    on_host = "void all(u32 *out, const u32 *in) { for (int i = 0; i < 8192; i++) compute(out, in, i); }"
    card.compile(ARITHMETIC + on_host, "-march=native", "-shared", "-o", card.folder / "host.so")
    ctypes.CDLL(card.folder / "host.so").all(wanted.ctypes, given.ctypes)
    got = card.run(kernel, wanted.nbytes, given.tobytes(), len(given) // per_block, 32).reshape(wanted.shape)
    wrong = {
        EXPRESSIONS[j]: [hex(word) for word in (*given[i], got[i, j], wanted[i, j])]
        for i, j in np.argwhere(got != wanted)
    }
    assert not wrong


def test_dpp_reads_its_sources_before_it_writes(card):
    got = card.run("dpp", 128 * len(DPP), threads=32).reshape(-1, 32) - np.arange(100, 132)
    assert got.tolist() == [
        [0 if read(lane) is None else read(lane) + 100 for lane in range(32)] for read in DPP.values()
    ]


def test_each_lane_has_its_own_scratch(card):
    order = np.random.default_rng(1).permutation(100).astype(np.uint32)
    assert card.run("scratch", 256, order.tobytes()).tolist() == list(range(0, 128, 2))


@pytest.mark.parametrize(
    ("kernel", "settings", "wanted"),
    [
        ("lds_ordered", {}, list(range(63, -1, -1))),
        ("global_ordered", {}, list(range(63, -1, -1))),
        ("blocks_share_words", {"blocks": 2}, [0x01010101] * 32 + [0]),
        ("atomics", {"blocks": 3}, [192, 0]),
        ("arrives_last", THREE_WAVES, [6, 0]),
        ("drops_fresh", {"given": 512}, [7] * 64),
    ],
)
def test_what_is_right_passes(card, kernel, settings, wanted):
    assert card.run(kernel, **settings)[: len(wanted)].tolist() == wanted


@pytest.mark.parametrize(
    ("kernel", "settings", "words"),
    [
        ("lds_read_early", {}, "a race in LDS"),
        ("lds_written_early", {}, "a race in LDS"),
        ("global_not_fenced", {}, "a race in global memory"),
        ("blocks_share_a_byte", {"blocks": 2}, "a race in global memory"),
        ("arrives_second", THREE_WAVES, "a race in global memory"),
        ("arrives_unreleased", THREE_WAVES, "a race in global memory"),
        ("arrives_unacquired", THREE_WAVES, "a race in global memory"),
        ("loads_past_the_end", {}, "out of range: 4 bytes at offset 512 of an allocation of 512"),
        ("stores_past_the_end", {}, "out of range: 1 bytes at offset 512 of an allocation of 512"),
        ("past_the_lds", {}, "out of range: 4 bytes at offset 256 of an LDS of 256"),
        ("adds_fresh", {"given": 512}, "uninitialised memory: a result"),
        ("adds_fresh", {"given": 512, "output": 4 << 20}, "uninitialised memory: a result"),  # which SDMA copies
        ("adds_fresh_lds", {}, "uninitialised memory: a result"),
        ("indexes_by_fresh", {"given": 512, "threads": 1}, "uninitialised memory: an address"),
        ("loops_by_fresh", {"given": 512}, "uninitialised memory: a branch"),
        ("sine", {}, "unknown opcode v_sin_f32"),
        ("no_instruction", {}, "unknown opcode in the word 0xffffffff"),
    ],
)
def test_a_mistake_is_named(card, kernel, settings, words):
    found = finding(card.attempt(kernel, **settings))
    assert found.startswith(words) and ("a result" in words or f" in {kernel} at 0x" in found)


def test_loads_that_wait_for_each_other_are_counted_as_trips(card):
    chain, batch = (card.counts(kernel, 2560, bytes(1024), blocks=10) for kernel in ("chain", "batch"))
    assert (chain["memory_waits"], batch["memory_waits"]) == (20 * 5, 20 * 2)  # one is for the arguments
    for counts in (chain, batch):
        assert (counts["waves"], counts["global_bytes_stored"]) == (20, 2560)
        assert counts["global_bytes_loaded"] == 4 * 2560 + 20 * 16


def test_a_sample_is_scaled_by_the_grid(card):
    whole, sampled = (
        card.counts("batch", 256000, bytes(1024), blocks=1000, sample=n, sample_from_mib=0) for n in (0, 2)
    )
    assert (whole["workgroups_run"], sampled["workgroups_run"]) == (1000, 4)
    assert all(sampled[name] == whole[name] > 0 for name in ("waves", "vector_instructions", "global_bytes_loaded"))
    output, given = ({name: own[name] for name in ("loaded", "stored", "low", "high")} for own in sampled["buffers"])
    assert output == {"loaded": 0, "stored": 256000, "low": 0, "high": 256000}
    assert given == {"loaded": 1000 * 1024, "stored": 0, "low": 0, "high": 1024}
    assert sampled["longest_path"]["trips"] == [[1 << 31, 1], [0b10, 1]]  # the arguments, and then the second buffer


@pytest.mark.parametrize(("kernel", "tails"), [("arrives_last", 30), ("all_arrive", 1)])
def test_a_sampled_tail_counts_once_for_those_that_arrive_together(card, kernel, tails):
    counts = card.counts(kernel, 1 << 14, blocks=90, threads=32, sample=40, sample_from_mib=0)
    assert counts["tail"]["workgroups"] == tails
    assert counts["tail"]["global_bytes_loaded"] == tails * 3 * 128


def test_copies_can_be_slowed(card):
    start = time.monotonic()
    assert card.run("lds_ordered", copy_delay_ms=500)[0] == 63
    assert time.monotonic() - start > 1  # a lower bound, which no load on the machine can break
