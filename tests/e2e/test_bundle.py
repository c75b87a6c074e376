"""A bundle and an installation, each built from a clone of the last commit. These take minutes."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from paths import ROOT

pytestmark = pytest.mark.bundle

CHIPS = "gfx1201 ptx"


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, input="", **options)


def make(clone, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "GPU_TARGETS"))}
    result = run("make", *arguments, cwd=clone, env=environment)
    assert result.returncode == 0, result.stderr
    return result


def assert_greets(program, model, folder):
    settings = ["--cpu", "--temp", "0", "--chat-template-kwargs", '{"enable_thinking": false}']
    assert run(program, "run", model, "Hello", *settings, env={}, cwd=folder).stdout.strip() == "Hello! How can I help?"


def unpack(tarball, folder):
    subprocess.run(["tar", "-xf", tarball, "-C", folder], check=True)
    return folder / tarball.name.removesuffix(".tar.gz")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone") / "heron"
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    return folder


@pytest.fixture(scope="module")
def bundle_with(clone, tmp_path_factory):
    build = tmp_path_factory.mktemp("build")
    return lambda *settings: make(clone, "bundle", f"GPU_TARGETS={CHIPS}", f"BUILD_DIR={build}", *settings)


@pytest.fixture(scope="module")
def tarball(bundle_with):
    return Path(bundle_with().stdout.strip())


def test_the_bundle_answers_and_has_its_licences(tarball, mini_gguf, tmp_path):
    bundle = unpack(tarball, tmp_path)
    assert_greets(bundle / "bin/heron", mini_gguf, tmp_path)
    assert "Library rpath: [$ORIGIN/../lib]" in run("readelf", "-d", bundle / "bin/heron").stdout
    licences = " ".join(path.name for path in (bundle / "share/doc/heron/licences").rglob("*"))
    for name in [
        "json-c",
        "yajl",
        "pcre2",
        "utf8proc",
        "nettle",
        "xxhash",
        "libevent",
        "libedit",
        "ncurses",
        "libbsd",
        "LGPL",
    ]:
        assert name in licences


@pytest.mark.parametrize("package", ["heron", "heron-static"])
def test_the_bundles_libraries_need_nothing_else(tarball, smollm, package, tmp_path):
    lib = unpack(tarball, tmp_path) / "lib"
    flags = run("pkg-config", "--cflags", "--libs", package, env={"PKG_CONFIG_PATH": lib / "pkgconfig"}).stdout.split()
    assert {flag for flag in flags if flag.startswith("-l")} <= {"-lheron", "-lpthread", "-lm", "-ldl"}
    subprocess.run(["cc", ROOT / "examples/chat.c", *flags, "-o", tmp_path / "chat"], check=True)
    assert (
        "Paris" in run(tmp_path / "chat", smollm, "What is the capital of France?", env={"LD_LIBRARY_PATH": lib}).stdout
    )


@pytest.mark.parametrize(
    ("damage", "arguments", "complaint"),
    [
        ("true", ["gfx1201"], "are 'gfx1201 ptx', but 'gfx1201' were asked for"),
        ("true", ["all"], "but 'gfx1100 gfx1101"),
        ("true", [CHIPS, "rocm"], "the bundled runtime does not load"),
        ("sed -i s/amdhsa--gfx1201/amdhsa--gfx1200/ bin/heron", [CHIPS], "bin/heron holds kernels for 'gfx1200 ptx'"),
        ("patchelf --add-needed libxxhash.so.0 bin/heron", [CHIPS], "needs libxxhash.so.0 from outside"),
        ('ln -sf "$PWD/bin/heron" libexec/heron/llama-cli', [CHIPS], "llama-cli does not lead to the program"),
        ("sed -i s/token_embd/token_lost/g bin/heron", [CHIPS], "generates no tokens"),
        ("head -c 30M /dev/urandom >ballast", [CHIPS], "must have under 30000000"),
    ],
)
def test_the_check_refuses_a_faulty_bundle(tarball, damage, arguments, complaint, tmp_path):
    bundle = unpack(tarball, tmp_path)
    subprocess.run(f"{damage} && tar -czf ../faulty.tar.gz -C .. {bundle.name}", shell=True, cwd=bundle, check=True)
    result = run(ROOT / "packaging/check_bundle.sh", tmp_path / "faulty.tar.gz", *arguments)
    assert result.returncode == 1 and complaint in result.stderr


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba, for conda-forge's HIP runtime")
def test_a_real_hip_runtime_is_bundled(bundle_with, tmp_path):
    rocm = tmp_path / "rocm"
    install = ["micromamba", "create", "--yes", "--quiet", "--prefix", rocm, "--channel", "conda-forge"]
    subprocess.run([*install, "hip-runtime-amd=6.3.3"], check=True)
    result = bundle_with(f"ROCM={rocm}")
    assert "its own HIP 6.3" in result.stderr
    shutil.rmtree(rocm)
    assert run(ROOT / "packaging/check_bundle.sh", result.stdout.strip(), CHIPS, "rocm").returncode == 0


def test_an_installation_outlives_its_clone(clone, mini_gguf, tmp_path):
    copy = shutil.copytree(clone, tmp_path / "clone", symlinks=True)
    make(copy, "install", "GPU_TARGETS=none", f"PREFIX={tmp_path / 'prefix'}")
    shutil.rmtree(copy)
    assert_greets(tmp_path / "prefix/bin/heron", mini_gguf, tmp_path)
    assert "version: " in run(tmp_path / "prefix/libexec/heron/llama-server", "--version", env={}).stderr
