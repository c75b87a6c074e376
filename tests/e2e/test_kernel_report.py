"""The gate on compiled GPU kernels fails when it should."""

import shutil
import subprocess
import sys

import pytest
from paths import BUILD, ROOT

COMPILER = BUILD / "gpu/compiler"  # absent when the tests that bring their own build are collected
CLANG = COMPILER.exists() and COMPILER.read_text()
pytestmark = pytest.mark.skipif(not CLANG, reason="this build has no GPU compiler")

SOURCE = """
#ifdef __AMDGCN__
#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"), amdgpu_flat_work_group_size(32, 32)))
#else
#define KERNEL __attribute__((nvptx_kernel))
#endif
KERNEL void lean(int *out) { *out = 1; }
KERNEL void stacked(int *out) { volatile int array[64]; array[out[0]] = 1; *out = array[out[1]]; }
KERNEL void crowded(int *out) {
    static __attribute__((address_space(3), loader_uninitialized)) volatile int array[10000];
    *out = array[*out];
}
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "gpu").mkdir()
    (tmp_path / "gpu/compiler").write_text(CLANG)
    return tmp_path / "gpu"


def complaints(image, *flags):
    command = [CLANG, "-O3", "-nogpulib", "-xc", "-", *flags, "-o", image]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    command = [sys.executable, ROOT / "scripts/kernel_report.py", "--check", image.parent.parent]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    return sorted(line.partition(" (")[0] for line in result.stderr.splitlines())


def test_scratch_and_low_occupancy_fail_on_amd(folder):
    assert complaints(folder / "gfx1103.hsaco", "--target=amdgcn-amd-amdhsa", "-mcpu=gfx1103") == [
        "gfx1103: crowded has an occupancy of 1, and needs 4",
        "gfx1103: stacked has scratch",
    ]


@pytest.mark.skipif(not shutil.which("ptxas"), reason="there is no ptxas")
def test_ptx_is_checked_on_three_generations(folder):
    found = complaints(folder / "sm_80.ptx", "--target=nvptx64-nvidia-cuda", "-march=sm_80", "-S")
    assert found == [f"{chip}: stacked has scratch" for chip in ("sm_120", "sm_80", "sm_90")]
