#!/usr/bin/env python3
"""Reports what the GPU kernels of a build use, and what their matrix loops cost, from the compiled code alone."""

import argparse
import hashlib
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

LOOP_KERNELS = ("matmul", "attend")
PTX_CHIPS = ("sm_80", "sm_90", "sm_120")
SMALL_REGISTER_FILES = ("gfx1102", "gfx1103", "gfx1150", "gfx1152", "gfx1153")

# Waves for each SIMD, with the usual register file and with a small one, by the first pattern that a kernel's name
# matches. Decoding waits on memory, so it needs many waves in flight; the rest need only enough to overlap a few.
LEAST_OCCUPANCY = {
    "matmul_few_1": (8, 5),
    "matmul_.*_INT4_SUB_folded": (7, 4),
    "matmul_.*_INT4_SUB": (6, 4),
    "": (5, 4),
}

# On NVIDIA, two blocks of 256 threads then share a core, and one runs while the other is at a barrier.
MOST_PTX_REGISTERS = {"matmul_few_1": 128}


@dataclass
class Instruction:
    address: int
    name: str
    target: int | None  # of a branch


@dataclass
class Loop:
    instructions: list[Instruction]

    def count(self, *prefixes: str) -> int:
        return sum(instruction.name.startswith(prefixes) for instruction in self.instructions)

    def per_matrix(self, count: int) -> float:
        return round(count / self.count("v_wmma"), 2)

    def loads(self) -> Counter[tuple[str, int]]:
        """By kind and bytes a lane."""
        pattern = r"(global|flat|buffer|scratch|ds|s)_load_(2addr_)?(?:stride64_|d16_|hi_)*[bui](\d+)"
        found = (re.match(pattern, instruction.name) for instruction in self.instructions)
        return Counter((load[1], int(load[3]) // (4 if load[2] else 8)) for load in found if load)


@dataclass
class Kernel:
    name: str
    registers: int
    shared: int
    spills: int
    scratch: int
    hidden: int = 0
    flat: int = 0
    occupancy: int = 0  # waves for each SIMD
    loops: list[Loop] = field(default_factory=list)


@dataclass
class Target:
    name: str
    compiler: str
    kernels: list[Kernel]


def run(*command: str | Path) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if result.returncode:
        sys.exit(f"{command[0]} failed:\n{result.stdout}")
    return result.stdout


def number(pattern: str, text: str) -> int:
    found = re.search(pattern, text)
    if not found:
        sys.exit(f"expected '{pattern}' in:\n{text}")
    return int(found[1])


def occupancy(chip: str, registers: int, shared: int, threads: int) -> int:
    """In wave32, on a pair of compute units: four SIMDs and 128 KiB of shared memory."""
    total, step = (1024, 16) if chip in SMALL_REGISTER_FILES else (1536, 24)
    by_registers = total // (-(-max(registers, 1) // step) * step)
    by_shared = -(-((128 << 10) // max(shared, 1) * (threads // 32)) // 4)
    return min(16, by_registers, by_shared)


def disassemble(listing: str) -> dict[str, list[Instruction]]:
    functions = {}
    for start, name, body in re.findall(r"^([0-9a-f]+) <(\w+)>:\n((?:\t.*\n)*)", listing, re.MULTILINE):
        lines = re.findall(r"^\t(\w+).*// ([0-9A-F]+):[^<\n]*(?:<\w+(?:\+0x(\w+))?>)?", body, re.MULTILINE)
        functions[name] = [
            Instruction(int(address, 16), word, int(start, 16) + int(offset or "0", 16) if "branch" in word else None)
            for word, address, offset in lines
        ]
    return functions


def cycles(nodes: set[int], edges: list[list[int]]) -> Iterator[set[int]]:
    """The strongly connected parts of a graph, among `nodes`."""

    def reach(start: int) -> set[int]:
        seen: set[int] = set()
        pending = [start]
        while pending:
            new = nodes.intersection(edges[pending.pop()]) - seen
            seen |= new
            pending += new
        return seen

    reached = {node: reach(node) for node in nodes}
    for node in sorted(nodes):
        part = {other for other in reached[node] if node in reached[other]}
        if part and node == min(part):
            yield part


def matrix_loops(code: list[Instruction]) -> list[Loop]:
    """The innermost loops that have matrix instructions. Blocks lie in any order, so this follows the branches."""
    starts = {code[0].address} | {instruction.target for instruction in code}
    blocks: list[list[Instruction]] = []
    for instruction in code:
        if instruction.address in starts or blocks[-1][-1].target is not None or blocks[-1][-1].name == "s_endpgm":
            blocks.append([])
        blocks[-1].append(instruction)
    index = {block[0].address: at for at, block in enumerate(blocks)}
    edges = [
        ([] if block[-1].target is None else [index[block[-1].target]])
        + ([] if block[-1].name in ("s_branch", "s_endpgm") else [at + 1])
        for at, block in enumerate(blocks)
    ]

    def innermost(nodes: set[int]) -> Iterator[Loop]:
        for part in cycles(nodes, edges):
            loop = Loop([instruction for at in sorted(part) for instruction in blocks[at]])
            if loop.count("v_wmma"):
                entries = {to for at, tos in enumerate(edges) if at not in part for to in tos if to in part}
                head = min(entries or part)
                for at in part:
                    edges[at] = [to for to in edges[at] if to != head]  # which leaves only the loops inside
                yield from list(innermost(part)) or [loop]

    return list(innermost(set(range(len(blocks)))))


def read_amd(path: Path, clang: str) -> Target:
    readelf, objdump = (run(clang, f"-print-prog-name=llvm-{tool}").strip() for tool in ("readelf", "objdump"))
    functions = disassemble(run(objdump, "-d", "--disassemble-zeroes", path))
    kernels = []
    for notes in run(readelf, "--notes", path).split("\n  - .args:")[1:]:
        values = dict(re.findall(r"^    \.(\w+): +(\w+)$", notes, re.MULTILINE))
        name, registers, shared = values["name"], int(values["vgpr_count"]), int(values["group_segment_fixed_size"])
        kernels.append(
            Kernel(
                name,
                registers,
                shared,
                spills=int(values["vgpr_spill_count"]) + int(values["sgpr_spill_count"]),
                scratch=int(values["private_segment_fixed_size"]) or int(values.get("uses_dynamic_stack") == "true"),
                hidden=notes.count("hidden_"),
                flat=Loop(functions[name]).count("flat_"),
                occupancy=occupancy(path.stem, registers, shared, int(values["max_flat_workgroup_size"])),
                loops=matrix_loops(functions[name]) if name.startswith(LOOP_KERNELS) else [],
            )
        )
    version = number(r"clang version (\d+)", run(readelf, "--string-dump=.comment", path))
    return Target(path.stem, f"clang {version}", kernels)


def assemble(path: Path, ptxas: str, chip: str) -> str:
    """ptxas's report, which is kept because it takes half a minute."""
    kept = path.with_name(f"{chip}.log")
    key = hashlib.sha256((run(ptxas, "--version") + path.read_text()).encode()).hexdigest()
    if not kept.exists() or not kept.read_text().startswith(key):
        kept.write_text(f"{key}\n" + run(ptxas, f"-arch={chip}", "-v", path, "-o", kept.with_suffix(".cubin")))
    return kept.read_text()


def read_ptx(path: Path, clang: str, ptxas: str, chip: str) -> Target:
    log = assemble(path, ptxas, chip)
    code = {entry.partition("(")[0]: entry for entry in path.read_text().split(".entry ")[1:]}
    kernels = []
    for entry in log.split("Compiling entry function '")[1:]:
        name = entry.partition("'")[0]
        kernels.append(
            Kernel(
                name,
                registers=number(r"Used (\d+) registers", entry),
                shared=number(r"(\d+) bytes smem", entry) if "bytes smem" in entry else 0,
                spills=number(r"(\d+) bytes spill stores", entry),
                scratch=number(r"(\d+) bytes stack frame", entry),
                flat=len(re.findall(r"\b(?:ld|st)\.(?!global|shared|param|local|const)", code[name])),
            )
        )
    clang_version = run(clang, "-dumpversion").partition(".")[0]
    ptxas_version = number(r"release (\d+)", run(ptxas, "--version"))
    return Target(chip, f"clang {clang_version}, ptxas {ptxas_version}", kernels)


def read_targets(folder: Path, wanted: list[str]) -> Iterator[Target]:
    clang = (folder / "compiler").read_text()
    for path in sorted(folder.glob("*.hsaco")):
        if not wanted or path.stem in wanted:
            yield read_amd(path, clang)
    for path in folder.glob("*.ptx") if not wanted or "ptx" in wanted else []:
        if ptxas := shutil.which("ptxas") or shutil.which("/usr/local/cuda/bin/ptxas"):
            with ThreadPoolExecutor() as pool:
                yield from pool.map(partial(read_ptx, path, clang, ptxas), PTX_CHIPS)
        else:
            print("ptx: not checked, since there is no ptxas")


def print_target(target: Target) -> None:
    print(f"\n{target.name} ({target.compiler})")
    print(f"{'kernel':34} registers occupancy shared spills scratch hidden flat")
    for kernel in target.kernels:
        print(
            f"{kernel.name:34} {kernel.registers:9} {kernel.occupancy or '':9} {kernel.shared:6} {kernel.spills:6}"
            f" {kernel.scratch:7} {kernel.hidden:6} {kernel.flat:4}"
        )
        for loop in kernel.loops:
            vector = loop.count("v_") - loop.count("v_wmma")
            loads = ", ".join(f"{count} {kind} × {size} B" for (kind, size), count in sorted(loop.loads().items()))
            print(
                f"    loop at {loop.instructions[0].address:#x}: {loop.count('v_wmma')} matrix instructions, each with"
                f" {loop.per_matrix(len(loop.instructions))} in all and {loop.per_matrix(vector)} vector; loads {loads}"
            )


def faults(chip: str, kernel: Kernel) -> Iterator[str]:
    for what, amount in {"spills": kernel.spills, "scratch": kernel.scratch, "hidden arguments": kernel.hidden}.items():
        if amount:
            yield f"has {what} ({amount})"
    floors = next(floors for pattern, floors in LEAST_OCCUPANCY.items() if re.match(pattern, kernel.name))
    least = floors[chip in SMALL_REGISTER_FILES]
    if chip not in PTX_CHIPS and kernel.occupancy < least:
        yield f"has an occupancy of {kernel.occupancy}, and needs {least}"
    if chip in PTX_CHIPS and kernel.registers > MOST_PTX_REGISTERS.get(kernel.name, kernel.registers):
        yield f"has too many registers for two blocks on a core ({kernel.registers})"


def check(target: Target) -> list[str]:
    print(f"{target.name}, {target.compiler}: {len(target.kernels)} kernels")
    if not target.kernels:
        return [f"{target.name}: no kernel could be read"]
    return [
        f"{target.name}: {kernel.name} {fault}" for kernel in target.kernels for fault in faults(target.name, kernel)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder")
    parser.add_argument("targets", nargs="*", help="such as gfx1151 or ptx; by default all that it has")
    parser.add_argument(
        "--check", action="store_true", help="fail on spills, scratch, hidden arguments or low occupancy"
    )
    arguments = parser.parse_args()
    folder = arguments.build / "gpu"
    if not (folder / "compiler").exists():
        parser.error(f"{arguments.build} is not a build folder")

    targets = list(read_targets(folder, arguments.targets))
    if not targets:
        print(f"{arguments.build} has no compiled GPU kernels to report on")
    if arguments.check:
        found = [problem for target in targets for problem in check(target)]
        for problem in found:
            print(problem, file=sys.stderr)
        return 1 if found else 0
    for target in targets:
        print_target(target)
    return 0


if __name__ == "__main__":
    sys.exit(main())
