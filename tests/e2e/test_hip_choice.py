"""Which of several installed ROCms heron opens, and that each HIP runtime gets its own HSA runtime.

Each is a thin library over the stand-in, and gives as its version that of the HSA runtime that it was bound to.
"""

import re
import subprocess

import pytest
from gpu import STANDIN, without_gpu
from paths import HERON, TINY

HSA = "libhsa-runtime64.so.1"
DISTRIBUTION = "usr/lib/x86_64-linux-gnu"


def compile_library(path, source, *options):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-Wl,--no-as-needed", *options, "-o", path]
    subprocess.run(command, input=source, text=True, check=True)


class Machine:
    def __init__(self, root):
        self.root = root
        (root / "dev").mkdir()
        (root / "dev/dxg").touch()  # a sign of a GPU
        self.standin = root / "libstandin0.so.7"
        original = (STANDIN / "libamdhip64.so.7").read_bytes()
        self.standin.write_bytes(original.replace(b"libamdhip64.so.7", self.standin.name.encode()))

    def install(self, folder, version, *, broken=False, hsa_options=()):
        """HIP has no search path for its HSA runtime, as in a distribution's package."""
        folder = self.root / folder
        folder.mkdir(parents=True)
        major, minor = map(int, version.split("."))
        source = f"int hsa_version(void) {{ return {major * 10**7 + minor * 10**5}; }}"
        compile_library(folder / HSA, source, f"-Wl,-soname,{HSA}", *hsa_options)
        name = f"libamdhip64.so.{major}"
        source = f"""#include <stdio.h>
            int hsa_version(void), missing(void);
            __attribute__((constructor)) static void opened(void) {{ fputs("opened {version}\\n", stderr); }}
            int hipRuntimeGetVersion(int *out) {{ *out = hsa_version(); return {"missing()" if broken else 0}; }}"""
        file = folder / f"{name}.{minor}.1"
        compile_library(file, source, folder / HSA, self.standin, f"-Wl,-soname,{name},-rpath,{self.root}")
        (folder / name).symlink_to(file.name)
        return folder

    def index_for_the_loader(self):
        (self.root / "etc").mkdir()
        (self.root / "etc/ld.so.conf").write_text(f"/{DISTRIBUTION}\n")
        subprocess.run(["/sbin/ldconfig", "-X", "-r", self.root], check=True)

    def choice(self, **variables):
        """The versions of the HIP runtimes that were opened, and of the HSA runtime that was in use, if any."""
        env = {
            name: value
            for name, value in without_gpu().items()
            if name not in ("ROCM_PATH", "HIP_PATH", "VIRTUAL_ENV", "LD_LIBRARY_PATH")
        }
        env |= {"HERON_SYSTEM_ROOT": self.root, "STANDIN_CARDS": "gfx1201", "STANDIN_FAULTS": "load=209", **variables}
        result = subprocess.run([HERON, "info", TINY / "qwen3/model.gguf"], env=env, capture_output=True, text=True)
        bound = re.search(r"kernels into HIP (\d+\.\d+)", result.stdout + result.stderr)
        return re.findall(r"opened (\S+)", result.stderr), bound and bound[1]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(("packaged", "amds", "newest"), [("6.1", "7.14", "7.14"), ("7.1", "6.4", "7.1")])
def test_the_newest_is_the_only_one_opened(machine, packaged, amds, newest):
    machine.install(DISTRIBUTION, packaged)
    machine.install("opt/rocm/lib", amds)
    machine.index_for_the_loader()
    assert machine.choice() == ([newest], newest)


def test_a_named_one_wins_and_keeps_its_own_hsa_runtime(machine):
    machine.install("opt/rocm/lib", "7.14")
    named, other = machine.install("named/lib", "6.4"), machine.install("other", "7.0")
    assert machine.choice(LD_LIBRARY_PATH=other) == (["7.0"], "7.0")
    assert machine.choice(LD_LIBRARY_PATH=other, ROCM_PATH=named.parent) == (["6.4"], "6.4")
    assert machine.choice(LD_LIBRARY_PATH=other, HERON_GPU_LIBRARY=named / "libamdhip64.so.6") == (["6.4"], "6.4")


def test_one_that_the_process_has_already_is_kept(machine):
    machine.install("opt/rocm/lib", "7.14")
    running = machine.install("running", "6.4")
    assert machine.choice(LD_PRELOAD=f"{running / HSA}:{running / 'libamdhip64.so.6'}") == (["6.4"], "6.4")


@pytest.mark.parametrize(("hsa_options", "outcome"), [((), (["6.4"], "6.4")), (("-Wl,-z,nodelete",), ([], None))])
def test_a_broken_one_never_lends_its_hsa_runtime_to_the_next(machine, hsa_options, outcome):
    machine.install("opt/rocm-7.1.0/lib", "7.1", broken=True, hsa_options=hsa_options)
    machine.install("opt/rocm-6.4.0/lib", "6.4")
    assert machine.choice() == outcome
