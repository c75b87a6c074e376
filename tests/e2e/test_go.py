"""The Go package, copied out of the checkout and built against the installed library. `make test-go` runs this."""

import shutil
import subprocess

import pytest
from paths import DATA, ROOT

pytestmark = pytest.mark.go


@pytest.fixture(scope="module")
def go(installed, mini_gguf):
    settings = {"CGO_ENABLED": "1", "CC": installed.get("CC", "cc"), "GOTOOLCHAIN": "local", "GOPROXY": "off"}
    env = installed | settings | {"HERON_TEST_DATA": str(DATA), "HERON_TEST_CHAT_MODEL": str(mini_gguf)}

    def run(*arguments, cwd):
        command = [ROOT / "build-go/bin/go", *arguments]
        result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A fresh path also keeps Go from reusing what it compiled against another header."""
    return shutil.copytree(ROOT / "bindings/go", tmp_path_factory.mktemp("go") / "heron")


def test_vet(go, package):
    go("vet", "./...", cwd=package)


def test_with_the_race_detector(go, package):
    output = go("test", "-race", "-v", ".", cwd=package)
    assert "--- PASS" in output and "--- SKIP" not in output


@pytest.mark.parametrize("tags", ["", "heron_static"])
def test_a_program_of_another_module_chats(go, package, installed, smollm, tags, tmp_path):
    shutil.copy(package / "example/main.go", tmp_path)
    go("mod", "init", "example.com/chat", cwd=tmp_path)
    go("mod", "edit", "-require=heron@v0.0.0", f"-replace=heron={package}", cwd=tmp_path)
    go("build", f"-tags={tags}", cwd=tmp_path)
    env = installed | ({"LD_LIBRARY_PATH": ""} if tags else {})
    assert ("libheron" in subprocess.check_output(["readelf", "-d", tmp_path / "chat"], text=True)) == (not tags)
    assert b"Paris" in subprocess.check_output([tmp_path / "chat", smollm, "What is the capital of France?"], env=env)
