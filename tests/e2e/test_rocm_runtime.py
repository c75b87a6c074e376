"""Fetching a ROCm runtime and copying its closure, on small libraries that are laid out as TheRock's are."""

import functools
import hashlib
import http.server
import os
import shutil
import subprocess
import sys
import tarfile
import threading

import pytest
from paths import ROOT

TARBALL = "therock-dist-linux-gfx1151-10.1.0.tar.gz"


def run(script, *arguments, **variables):
    environment = {"PATH": os.environ["PATH"]} | variables
    return subprocess.run([ROOT / "packaging" / script, *arguments], env=environment, capture_output=True, text=True)


def library(path, source, *options):
    """A versioned file with its soname as a link, and with a RUNPATH, which LD_LIBRARY_PATH outranks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    runpath = "-Wl,--enable-new-dtags,-rpath,$ORIGIN:$ORIGIN/llvm/lib:$ORIGIN/../../rocm_sysdeps/lib"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", *options, runpath, f"-Wl,-soname,{path.name}"]
    subprocess.run([*command, "-o", f"{path}.0.1"], input=source, text=True, check=True)
    path.symlink_to(f"{path.name}.0.1")
    return path


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """HIP needs HSA, which needs the system's xxHash. It opens comgr, which needs LLVM, which needs zlib."""
    root = tmp_path_factory.mktemp("rocm")
    lib = root / "lib"
    zlib = library(lib / "rocm_sysdeps/lib/librocm_sysdeps_z.so.1", "int z(void) { return 2; }")
    llvm = library(lib / "llvm/lib/libLLVM.so.23.0git", "int z(void); int llvm(void) { return 20 + z(); }", zlib)
    library(lib / "libamd_comgr.so.3", "int llvm(void); int comgr(void) { return 200 + llvm(); }", llvm)
    source = "#include <xxhash.h>\nint hsa(void) { return XXH_versionNumber() ? 2000 : 0; }"
    hsa = library(lib / "libhsa-runtime64.so.1", source, "-lxxhash")
    source = """#include <dlfcn.h>
        int hsa(void);
        int hip(void) { return hsa() + ((int (*)(void))dlsym(dlopen("libamd_comgr.so.3", RTLD_NOW), "comgr"))(); }"""
    library(lib / "libamdhip64.so.7", source, hsa, "-ldl")
    library(lib / "librocblas.so.5", "int blas;")
    for name in ["lib/rocm_sysdeps/share/libdrm/amdgpu.ids", "share/doc/hip/LICENSE.md"]:
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(name)
    return root


@pytest.fixture
def rocm(original, tmp_path):
    return shutil.copytree(original, tmp_path / "the rocm", symlinks=True)


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def test_the_closure_loads_alone_whatever_the_library_path(rocm, tmp_path):
    result = run("copy_rocm.sh", rocm, tmp_path / "prefix")
    assert result.returncode == 0, result.stderr
    shutil.rmtree(rocm)
    lib = (tmp_path / "prefix").rename(tmp_path / "moved") / "lib"
    assert files_under(lib) == [
        "libamd_comgr.so.3",
        "libamdhip64.so.7",
        "libhsa-runtime64.so.1",
        "llvm/lib/libLLVM.so.23.0git",
        "rocm_sysdeps/lib/librocm_sysdeps_z.so.1",
        "rocm_sysdeps/share/libdrm/amdgpu.ids",
        "rocm_system/libxxhash.so.0",
    ]
    assert "hip/LICENSE.md" in files_under(lib / "../share/doc/heron/licences")
    (tmp_path / "decoys").mkdir()
    for path in lib.rglob("*.so*"):
        (tmp_path / "decoys" / path.name).write_text("not a library")
    program = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).hip())"
    environment = os.environ | {"LD_LIBRARY_PATH": f"{tmp_path / 'decoys'}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    assert (
        subprocess.check_output([sys.executable, "-c", program, lib / "libamdhip64.so.7"], env=environment) == b"2222\n"
    )


def test_a_copy_of_the_copy_loses_nothing(rocm, tmp_path):
    assert run("copy_rocm.sh", rocm, tmp_path / "first").returncode == 0
    assert run("copy_rocm.sh", tmp_path / "first", tmp_path / "second").returncode == 0
    assert files_under(tmp_path / "second") == files_under(tmp_path / "first")


@pytest.mark.parametrize(
    ("removed", "complaint"),
    [
        ("lib/libamdhip64.so.7", "there is no libamdhip64"),
        ("lib/rocm_sysdeps/lib/librocm_sysdeps_z.so.1", "libamd_comgr.so.3 needs librocm_sysdeps_z.so.1"),
    ],
)
def test_an_incomplete_runtime_is_refused(rocm, tmp_path, removed, complaint):
    (rocm / removed).unlink()
    result = run("copy_rocm.sh", rocm, tmp_path / "prefix")
    assert result.returncode == 1 and complaint in result.stderr
    assert not (tmp_path / "prefix").exists()


@pytest.fixture
def mirror(original, tmp_path):
    """A server with the tarball. `pin` has the variables that lead to it, and `asked` the paths asked of it."""
    (tmp_path / "served").mkdir()
    with tarfile.open(tmp_path / "served" / TARBALL, "w:gz") as tarball:
        tarball.add(original, ".")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.asked.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "served")) as server:
        server.asked = []
        server.pin = {
            "ROCM_URL": f"http://127.0.0.1:{server.server_port}/{TARBALL}",
            "ROCM_SHA256": hashlib.sha256((tmp_path / "served" / TARBALL).read_bytes()).hexdigest(),
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_the_tarball_is_fetched_only_when_missing(mirror, original, tmp_path):
    tree = tmp_path / "kept" / TARBALL.removesuffix(".tar.gz")
    for remove in [lambda: None, lambda: shutil.rmtree(tree), lambda: (tree.parent / TARBALL).unlink(), lambda: None]:
        result = run("fetch_rocm.sh", tree.parent, **mirror.pin)
        assert (result.returncode, result.stdout) == (0, f"{tree}\n"), result.stderr
        assert files_under(tree) == files_under(original)
        assert mirror.asked == [f"/{TARBALL}"]
        remove()


def test_the_pinned_version_must_have_the_pinned_checksum(mirror, tmp_path):
    result = run("fetch_rocm.sh", tmp_path / "kept", ROCM_URL=mirror.pin["ROCM_URL"])
    assert result.returncode == 1 and f"SHA-256 {mirror.pin['ROCM_SHA256']}, not 50deb993" in result.stderr
    assert files_under(tmp_path / "kept") == []


def test_a_wrong_tarball_of_the_users_is_refused_and_left(mirror, tmp_path):
    (tmp_path / TARBALL).write_text("something else")
    result = run("fetch_rocm.sh", tmp_path, **mirror.pin)
    assert result.returncode == 1 and "remove it" in result.stderr
    assert (tmp_path / TARBALL).read_text() == "something else" and not mirror.asked


def test_another_version_is_said_to_be_unverified(mirror, tmp_path):
    result = run("fetch_rocm.sh", tmp_path, ROCM_URL=mirror.pin["ROCM_URL"], ROCM_VERSION="10.0.0")
    assert result.returncode == 0 and result.stdout.endswith("-10.0.0\n")
    assert f"unverified; ROCM_SHA256={mirror.pin['ROCM_SHA256']}" in result.stderr


def test_a_failed_download_says_what_to_do(mirror, tmp_path):
    result = run("fetch_rocm.sh", tmp_path / "kept", ROCM_URL=mirror.pin["ROCM_URL"] + ".absent")
    assert result.returncode == 1 and f"put the file at {tmp_path / 'kept' / TARBALL}" in result.stderr
