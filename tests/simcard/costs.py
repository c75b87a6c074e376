"""Turns the simulated card's counts into time. Nothing here was measured on a GPU: every result is an estimate.

A SIMD takes the worst of instruction issue, cache bandwidth and its waves' serial trips to memory, by rounds of
resident waves. A launch takes that or its DRAM traffic, whichever is longer. docs/gpu-speed.md says what each
constant rests on; change one only with a published measurement.
"""

from dataclasses import dataclass, field
from math import ceil
from typing import Any

Counts = dict[str, Any]  # a line of the card's counts, or a part of one


@dataclass(frozen=True)
class Chip:
    name: str
    simds: int
    clock: float  # that gives the published sustained rate of matrix instructions
    int8_cycles: int  # of a matrix instruction
    f16_cycles: int
    dram: float  # bytes a second
    l2: int  # bytes a cycle, for each SIMD
    launch: float  # seconds, in a graph
    cache: float  # bytes of Infinity Cache


HALO = Chip("gfx1151", 80, 2.69e9, 32, 32, 222e9, 12, 1.74e-6, 32e6)
R9700 = Chip("gfx1201", 128, 2.48e9, 8, 16, 610e9, 18, 2.15e-6, 64e6)


@dataclass(frozen=True)
class Outlook:
    """What is least certain. The first three are shares of the issue bound that kernels reach."""

    usual: float
    through_lds: float  # a matmul whose operands are staged in shared memory
    attention: float
    latency: float  # a factor
    dram: float  # a factor
    unshared: float  # of what other waves of its workgroup load too, the share for which a wave still misses L0


LOW = Outlook(0.55, 0.55, 0.32, 1.4, 0.88, 1)
LIKELY = Outlook(0.70, 0.80, 0.45, 1.0, 0.97, 0.75)
HIGH = Outlook(0.80, 0.80, 0.56, 0.75, 1.02, 0.5)

L0_RATE, LDS_RATE = 32, 64  # bytes a cycle, for each SIMD
L0_HIT, L2_HIT, MISS, SHUFFLE = 110, 300, 1100, 70  # cycles
RAMP = 2 * L2_HIT + 4 * MISS  # at most, for a launch to reach DRAM's full rate and to drain
HOST = 0.25e-3  # seconds a step


def resident_waves(launch: Counts) -> int:
    """On a SIMD. Four of them, with 1,536 registers each and 128 KiB of shared memory, hold whole workgroups."""
    waves = launch["waves_a_workgroup"]
    by_registers = min(16, 1536 // (ceil(launch["vgprs"] / 24) * 24))
    workgroups = min(4 * by_registers // waves, (128 << 10) // max(launch["lds"], 1))
    return ceil(int(workgroups * waves) / 4)


@dataclass
class Cache:
    """Which part of each buffer was touched last, and how long ago. Half of the Infinity Cache counts as useful."""

    size: float
    traffic: float = 0
    touched: dict[int, tuple[int, int, float]] = field(default_factory=dict)

    def missing(self, buffer: Counts) -> float:
        """The share of a launch's bytes in this buffer that are not here."""
        low, high, then = self.touched.get(buffer["address"], (0, 0, 0))
        overlap = max(0, min(high, buffer["high"]) - max(low, buffer["low"]))
        is_recent = self.traffic - then < self.size / 2
        return float(1 - is_recent * overlap / max(buffer["high"] - buffer["low"], 1))

    def touch(self, buffers: list[Counts]) -> None:
        for buffer in filter(footprint, buffers):
            self.touched[buffer["address"]] = (buffer["low"], buffer["high"], self.traffic)
        self.traffic += sum(map(footprint, buffers))


def distinct(buffer: Counts, access: str) -> float:
    return float(min(buffer[access], buffer["high"] - buffer["low"]))


def footprint(buffer: Counts) -> float:
    return max(distinct(buffer, "loaded"), distinct(buffer, "stored"))


@dataclass
class Card:
    """Times launches in the order that they ran."""

    chip: Chip
    outlook: Outlook = LIKELY

    def __post_init__(self) -> None:
        self.cache = Cache(self.chip.cache)

    def issue(self, counts: Counts) -> float:
        return float(
            counts["int8_matrix_instructions"] * self.chip.int8_cycles
            + counts["float_matrix_instructions"] * self.chip.f16_cycles
            + counts["vector_instructions"]
            + 3 * counts["quarter_rate_instructions"]
        )

    def chain(self, path: Counts, cold: int) -> float:
        """The cycles of a workgroup that has its SIMDs to itself. `cold` has a bit for each buffer that is in DRAM."""
        trips = sum(count * (MISS if new & cold else L2_HIT if new else L0_HIT) for new, count in path["trips"])
        waits = (trips + path["shuffles"] * SHUFFLE) * self.outlook.latency
        return float(self.issue(path) + path["global_bytes_loaded"] / L0_RATE / 2 + waits)

    def share_of_issue(self, launch: Counts) -> float:
        if launch["kernel"].startswith("attend"):
            return self.outlook.attention
        multiplies = launch["int8_matrix_instructions"] + launch["float_matrix_instructions"]
        is_staged = multiplies and launch["lds_bytes"] > 3 * launch["global_bytes_loaded"]
        return self.outlook.through_lds if is_staged else self.outlook.usual

    def simd_cycles(self, launch: Counts, part: Counts, cold: int) -> float:
        shared = part["bytes_new_to_waves"] - part["bytes_new_to_workgroups"]
        missed = part["bytes_new_to_workgroups"] + self.outlook.unshared * shared
        bounds = (
            self.issue(part) / self.share_of_issue(launch),
            part["global_bytes_loaded"] / L0_RATE,
            part["lds_bytes"] / LDS_RATE,
            missed / self.chip.l2,
        )
        workgroups, waves = part["workgroups"], launch["waves_a_workgroup"]
        a_wave, alone = max(bounds) / (workgroups * waves), self.chain(part["paths"], cold) / workgroups
        resident = resident_waves(launch)
        rounds, left = divmod(ceil(ceil(4 * workgroups / self.chip.simds) * waves / 4), resident)
        cycles = rounds * max(resident * a_wave, alone) + (max(left * a_wave, alone) if left else 0)
        return float(max(cycles, self.chain(part["longest_path"], cold)))

    def part_seconds(self, launch: Counts, part: Counts, missing: list[float]) -> float:
        cold = sum(1 << index for index, share in enumerate(missing) if share > 0.5)
        moved = (distinct(buffer, "loaded") + distinct(buffer, "stored") for buffer in part["buffers"])
        streaming = sum(size * share for size, share in zip(moved, missing, strict=True))
        ramp = min(RAMP * self.outlook.latency, self.chain(part["longest_path"], cold))
        return max(
            self.simd_cycles(launch, part, cold) / self.chip.clock,
            streaming / (self.chip.dram * self.outlook.dram) + ramp / self.chip.clock,
        )

    def seconds(self, launch: Counts) -> float:
        missing = [self.cache.missing(buffer) for buffer in launch["buffers"]]
        seconds = self.chip.launch + self.part_seconds(launch, launch, missing)
        if tail := launch.get("tail"):  # which finds what its own launch has just stored
            stored = (buffer["stored"] for buffer in launch["buffers"])
            missing = [0 if was else self.cache.missing(own) for was, own in zip(stored, tail["buffers"], strict=True)]
            seconds += self.part_seconds(launch, tail, missing)
        self.cache.touch(launch["buffers"] + (tail["buffers"] if tail else []))
        return seconds
