"""Simulated AMD cards for tests, and kernels to run on them. tests/simcard/simcard.py describes the options."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import simcard
from gpu import without_gpu
from paths import BUILD, ROOT

CHIPS = ["gfx1151", "gfx1201"]
WITH_OTHER_KERNELS = BUILD / "tests" / "heron_with_other_kernels"


def on_cards(tmp_path, *cards, **options):
    """The environment, with cards that are each a simcard.Card or a chip's name."""
    cards = [simcard.Card(card) if isinstance(card, str) else card for card in cards]
    return without_gpu() | simcard.environment(Path(tempfile.mkdtemp(dir=tmp_path)), cards, **options)


def finding(result):
    """What the card reported, in a process that it must have ended."""
    assert result.returncode == simcard.REPORT_STATUS, result.stderr
    return re.search(r"^simulated card: (.*)", result.stderr, re.MULTILINE)[1]


def builds_clang():
    return (BUILD / "gpu" / "compiler").read_text()


def linker():
    return subprocess.check_output([builds_clang(), "-print-prog-name=ld.lld"], text=True).strip()


def cmake_list(name):
    return re.search(rf"set\({name} (.*)\)", (ROOT / "cmake" / "GpuImages.cmake").read_text())[1].split()


def compile_heron_kernels(folder, chip, clang=None, edit=None):
    """heron's kernels as the build compiles them. `edit` is a file, a text in it, and what replaces that."""
    sources = shutil.copytree(ROOT / "src", folder / "src")
    if edit:
        file, old, new = sources / "device/gpu/kernels" / edit[0], *edit[1:]
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
    image = folder / f"{chip}.hsaco"
    settings = {"CHIP": chip, "CLANG": clang or builds_clang(), "LINKER": linker(), "WERROR": not edit}
    settings |= {"SOURCES": sources, "KEPT": folder / "kept", "IMAGE": image}
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run(["cmake", *definitions, "-P", ROOT / "cmake" / "CompileKernels.cmake"], check=True)
    return image
