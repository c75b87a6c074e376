"""Runs a program on simulated AMD cards, behind the real HIP runtime. `make build-simcard` builds what this needs.

    simcard.py gfx1151 build-test/heron doctor
    simcard.py --copy-delay-ms 2 gfx1201+gfx1201 build-test/heron run MODEL --split-mode tensor
    simcard.py --counts launches.jsonl --sample 1 gfx1201 build-test/heron bench --shape qwen3.8-27b:Q4_K_M -r 1 -n 1

A mistake that the card finds is one line on standard error, and the exit status 70.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build-simcard"
HIP = BUILD / "rocm" / "lib" / "libamdhip64.so.6"
REPORT_STATUS = 70
INTEGRATED = ("gfx1103", "gfx1150", "gfx1151")
ROUTING_KERNELS = ("experts_choose", "experts_sort")  # what they store decides how much work their followers have
MIB = 1 << 20


@dataclass(frozen=True)
class Card:
    chip: str
    pool_mib: int = 32768  # that programs can allocate
    sysfs_mib: int | None = None  # the memory that sysfs shows, where that is more than the pool
    desktop_mib: int = 0  # that others use: sysfs counts it, and the runtime does not

    @property
    def version(self) -> int:
        return int(self.chip[3:-2]) * 10000 + int(self.chip[-2], 16) * 100 + int(self.chip[-1], 16)


def write(path: Path, content: int | str | dict[str, int]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [f"{key} {value}" for key, value in content.items()] if isinstance(content, dict) else [content]
    path.write_text("".join(f"{line}\n" for line in lines))


def write_node(nodes: Path, node: int, properties: dict[str, int], bank: dict[str, int], links: Sequence[int]) -> None:
    folder = nodes / str(node)
    write(folder / "gpu_id", 1000 * node)
    write(folder / "properties", properties | {"mem_banks_count": 1, "io_links_count": len(links)})
    write(folder / "mem_banks/0/properties", bank | {"width": 256, "mem_clk_max": 1000})
    for index, other in enumerate(links):
        pcie = {"type": 2, "node_from": node, "node_to": other, "weight": 20, "flags": 1}
        write(folder / f"io_links/{index}/properties", pcie)


def write_system(root: Path, cards: Sequence[Card]) -> None:
    """The files that Linux would have for these cards. Node 0 is the processor."""
    topology = root / "sys/devices/virtual/kfd/kfd/topology"
    write(topology / "generation_id", 1)
    write(topology / "system_properties", {"platform_oem": 0, "platform_id": 0, "platform_rev": 0})
    write(root / "dev/kfd", "")
    nodes = range(1, len(cards) + 1)
    write_node(topology / "nodes", 0, {"cpu_cores_count": 1}, {"heap_type": 0, "size_in_bytes": 65536 * MIB}, nodes)
    for node, card in zip(nodes, cards, strict=True):
        units, render_node = 40 if card.chip in INTEGRATED else 64, 127 + node
        properties = {
            "simd_count": 2 * units,
            "simd_per_cu": 2,
            "array_count": 4,
            "simd_arrays_per_engine": 2,
            "cu_per_simd_array": units // 4,
            "max_waves_per_simd": 16,
            "max_slots_scratch_cu": 32,
            "lds_size_in_kb": 64,
            "wave_front_size": 32,
            "caches_count": 1,
            "capability": 2 << 12,  # doorbells that take a packet's index
            "gfx_target_version": card.version,
            "vendor_id": 0x1002,
            "device_id": 0xFFF0,
            "location_id": node << 8,
            "drm_render_minor": render_node,
            "num_sdma_engines": 2,
            "num_sdma_queues_per_engine": 6,
            "num_cp_queues": 8,
            "cwsr_size": 20 * MIB,
            "max_engine_clk_fcompute": 2900,
        }
        write_node(topology / "nodes", node, properties, {"heap_type": 1, "size_in_bytes": card.pool_mib * MIB}, [0])
        cache = {"level": 2, "size": 2048, "cache_line_size": 128, "type": 9}
        write(topology / f"nodes/{node}/caches/0/properties", cache)
        write(root / f"dev/dri/renderD{render_node}", "")
        sizes = {"vram_total": card.sysfs_mib or card.pool_mib, "vram_used": card.desktop_mib}
        for name, mib in (sizes | {"gtt_total": card.pool_mib, "gtt_used": 0}).items():
            write(root / f"sys/class/drm/renderD{render_node}/device/mem_info_{name}", mib * MIB)


def environment(
    root: Path,
    cards: Sequence[Card],
    *,
    copy_delay_ms: int = 0,
    page_fault: Path | None = None,
    counts: Path | None = None,
    sample: int = 0,
    sample_from_mib: int = 1024,
) -> dict[str, str]:
    """Writes the cards' files under `root`, and gives the variables with which a program finds them.

    copy_delay_ms    Each copy waits this long, while the host and other queues go on.
    page_fault       Once this file exists, the next launch faults.
    counts           This file gets a line of JSON for each launch; counts.h lists its counts.
    sample           Besides its first and last, at most so many workgroups of a launch run, and their counts are
                     scaled to its grid. Only a last arrival stores anything, so results are meaningless. A launch
                     that repeats an earlier layer's is counted like it, and not run.
    sample_from_mib  Sampling begins when the first card holds this much, so that a load's checks run whole.
    """
    write_system(root, cards)
    settings = {
        "CARDS": " ".join(
            f"{1000 * node} {card.pool_mib * MIB} {card.version // 10000} {int(card.chip in INTEGRATED)}"
            for node, card in enumerate(cards, 1)
        ),
        "COPY_DELAY_MS": copy_delay_ms,
        "PAGE_FAULT": page_fault,
        "COUNTS": counts,
        "SAMPLE": sample,
        "SAMPLE_FROM_MIB": sample_from_mib,
        "WHOLE_KERNELS": f",{','.join(ROUTING_KERNELS)},",
    }
    return {f"SIMCARD_{name}": str(value) for name, value in settings.items() if value} | {
        "LD_PRELOAD": str(BUILD / "libsimcard.so"),
        "HERON_SYSTEM_ROOT": str(root),
        "HERON_GPU_LIBRARY": str(HIP),
        "HSA_DISABLE_FRAGMENT_ALLOCATOR": "1",  # so that no two buffers share an allocation
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=environment.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--pool-mib", type=int, default=Card.pool_mib)
    parser.add_argument("--copy-delay-ms", type=int, default=0)
    parser.add_argument("--page-fault", type=Path)
    parser.add_argument("--counts", type=Path)
    parser.add_argument("--sample", type=int, default=0)
    parser.add_argument("--sample-from-mib", type=int, default=1024)
    parser.add_argument("chips", help="such as gfx1151, or gfx1201+gfx1201 for two cards")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = vars(parser.parse_args())
    pool_mib, command = options.pop("pool_mib"), options.pop("command")
    cards = [Card(chip, pool_mib) for chip in options.pop("chips").split("+")]
    with tempfile.TemporaryDirectory() as root:
        return subprocess.call(command, env=os.environ | environment(Path(root), cards, **options))


if __name__ == "__main__":
    sys.exit(main())
