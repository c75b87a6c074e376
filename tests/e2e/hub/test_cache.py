"""The cache, shared with huggingface_hub and read with no network."""

import os
import shutil
from pathlib import Path

import pytest
from paths import DATA, SMOLLM

from .mock_hub import REPO, answer_with
from .user import FOLDER, GGUF, SHARDED_FOLDER, WEIGHTS, contents

DOWNLOAD = f"hf.snapshot_download('{REPO}')"
NOT_CACHED = "is not in the cache, and HF_HUB_OFFLINE"


def modification_times(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def links(folder):
    return {path.relative_to(folder): os.readlink(path) for path in folder.rglob("*") if path.is_symlink()}


def test_huggingface_hub_reads_what_heron_pulled(hub, user):
    hub.files = SHARDED_FOLDER | {"README.md": b"hello"}
    folder = user.pull()
    assert user.official(DOWNLOAD, HF_HUB_OFFLINE=1) == str(folder)
    scan = "[(cache.warnings, [list(repo.refs) for repo in cache.repos]) for cache in [hf.scan_cache_dir()]]"
    assert user.official(scan) == "[([], [['main']])]"
    hub.downloads.clear()
    assert contents(user.official(DOWNLOAD)) == hub.files
    assert hub.downloads == [("README.md", 0)]


def test_heron_reads_what_huggingface_hub_downloaded(hub, user):
    hub.files = SHARDED_FOLDER | {f"deep/er/{GGUF}": WEIGHTS}
    folder = Path(user.official(DOWNLOAD))
    hub.requests.clear()
    hub.downloads.clear()
    assert user.pull(HF_HUB_OFFLINE=1) == folder
    assert not hub.requests
    assert user.pull() == folder
    assert not hub.downloads

    user.pull(f"{REPO}:Q4_K_M", HF_HUB_CACHE=user.home / "ours")
    assert links(user.pull(HF_HUB_CACHE=user.home / "ours")) == links(folder)

    (folder / "chat_template.jinja").unlink()
    assert NOT_CACHED in user.refusal(HF_HUB_OFFLINE=1)


def test_real_hub(user):
    """The only test here that leaves the machine, so it keeps the real user's proxy and certificate variables."""
    user.environment = dict(os.environ, HF_HUB_CACHE=str(user.cache))
    folder = user.pull(SMOLLM)
    assert user.official(f"hf.snapshot_download('{SMOLLM}')", HF_HUB_OFFLINE=1) == str(folder)
    assert (folder / "model.safetensors").stat().st_size == 269_060_552
    assert "llama" in user.run("info", SMOLLM, HF_HUB_OFFLINE=1).stdout.lower()
    shutil.rmtree(user.cache)


@pytest.mark.parametrize(
    ("variables", "root"),
    [
        ({"XDG_CACHE_HOME": "~/xdg"}, "xdg/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/xdg", "HF_HOME": "~/my home/"}, "my home/hub"),
        ({"HF_HOME": "~/home", "HF_HUB_CACHE": "~/models"}, "models"),
        ({"HF_HOME": "", "HF_HUB_CACHE": ""}, ".cache/huggingface/hub"),
    ],
)
def test_cache_location(hub, user, variables, root):
    assert user.pull(**variables) == user.home / root / user.repository.name / "snapshots" / hub.commit / GGUF


def test_variables_in_the_cache_location(user):
    variables = {"HF_HOME": "$HOME/${PART}b/$PART.c/$UNSET/${UNSET}/$/$$PART/${PART", "PART": "part"}
    assert str(user.pull(**variables).parent) == user.official(DOWNLOAD, HF_HUB_OFFLINE=1, **variables)


def test_the_older_variable_for_working_offline(hub, user):
    assert NOT_CACHED in user.refusal(TRANSFORMERS_OFFLINE=1)
    assert not hub.requests
    assert user.pull(TRANSFORMERS_OFFLINE=1, HF_HUB_OFFLINE=0).read_bytes() == WEIGHTS


def test_cache_on_a_file_system_with_no_links(hub, user):
    variables = user.preload("no_links")
    hub.files = SHARDED_FOLDER | {"generation_config.json": SHARDED_FOLDER["config.json"]}  # two share a blob
    folder = user.pull(**variables)
    assert contents(folder) == hub.files
    assert not any(path.is_symlink() for path in folder.rglob("*"))
    hub.downloads.clear()
    assert str(user.pull(**variables)) == user.official(DOWNLOAD) == str(folder)
    assert not hub.downloads


@pytest.mark.parametrize("refusal", ["EPERM", "EACCES"])
@pytest.mark.parametrize("had_links", [True, False])
def test_new_commit_with_the_same_weights_and_no_links(hub, user, had_links, refusal):
    variables = user.preload("no_links", f"-DREFUSAL={refusal}")
    older = user.pull(**{} if had_links else variables)
    hub.commit = "b" * 40
    newer = user.pull(**variables)
    assert newer.parent.name == hub.commit and not newer.is_symlink()
    assert older.read_bytes() == newer.read_bytes() == WEIGHTS
    assert len(hub.downloads) == 1


def test_llama_cache_takes_downloads_and_hides_none(hub, user):
    hub.files["model-Q8_0.gguf"] = b"other"
    earlier = user.pull()
    variables = {"LLAMA_CACHE": "~/llama", "HF_HUB_CACHE": user.cache}
    snapshot = user.home / "llama" / user.repository.name / "snapshots" / hub.commit
    assert user.pull(f"{REPO}:Q8_0", **variables) == snapshot / "model-Q8_0.gguf"
    assert user.pull(f"{REPO}:Q8_0", HF_HUB_OFFLINE=1, **variables).parent == snapshot
    assert user.pull(f"{REPO}:Q4_K_M", HF_HUB_OFFLINE=1, **variables) == earlier


def test_cache_that_cannot_be_created(user):
    (user.home / "file").touch()
    assert "cannot create" in user.refusal(HF_HOME="~/file")


def test_whole_cache_is_never_written(user):
    path = user.pull()
    shutil.rmtree(user.cache / ".locks")
    before = modification_times(user.home)
    assert user.pull() == user.pull(HF_HUB_OFFLINE="true") == path
    assert modification_times(user.home) == before


@pytest.mark.parametrize("failing", [path for path, data in SHARDED_FOLDER.items() if data])
def test_interrupted_pull_is_not_taken_for_whole(hub, user, failing):
    hub.files = SHARDED_FOLDER
    hub.faults[failing] = [answer_with(400)]
    assert "HTTP 400" in user.refusal()
    assert NOT_CACHED in user.refusal(HF_HUB_OFFLINE=1)
    assert contents(user.pull()) == SHARDED_FOLDER
    assert len(hub.downloads) == len(set(hub.downloads)) + 1


@pytest.mark.parametrize("files", [FOLDER, SHARDED_FOLDER, {f"m-0000{n}-of-00002.gguf": bytes(n) for n in (1, 2)}])
def test_cache_without_a_listing(hub, user, files):
    hub.files = files
    path = user.pull()
    shutil.rmtree(user.repository / "trees")
    shutil.rmtree(user.repository / "refs")
    assert user.pull(HF_HUB_OFFLINE=1) == path
    (user.repository / "blobs" / hub.checksum(list(files)[-1])).unlink()
    assert NOT_CACHED in user.refusal(HF_HUB_OFFLINE=1)
    user.pull()
    assert contents(user.repository / "snapshots" / hub.commit) == files


def test_truncated_blob_is_fetched_again(user):
    user.pull().write_bytes(WEIGHTS[:10])
    assert user.pull().read_bytes() == WEIGHTS


@pytest.mark.parametrize("path", ["config.json", "model.safetensors"], ids=["sha1", "sha256"])
@pytest.mark.parametrize("state", ["linked", "new commit", "no links"])
def test_damaged_file_of_the_right_size_is_mended(hub, user, path, state):
    hub.files = FOLDER
    variables = user.preload("no_links") if state == "no links" else {}
    older = user.pull(**variables)
    (older / path).write_bytes(FOLDER[path][:-1] + b"?")
    hub.commit = "b" * 40 if state == "new commit" else hub.commit
    hub.downloads.clear()
    assert contents(user.pull(**variables)) == contents(older) == FOLDER
    assert hub.downloads == [(path, 0)]


def test_cached_tag_does_not_stand_in_for_another(hub, user):
    hub.files = {"m-UD-Q4_K_XL.gguf": b"1", "m-Q4_K_XL.gguf": b"2", GGUF: b"3"}
    path = user.pull(f"{REPO}:UD-Q4_K_XL")
    assert NOT_CACHED in user.refusal("pull", f"{REPO}:Q4_K_XL", HF_HUB_OFFLINE=1)
    assert user.pull(HF_HUB_OFFLINE=1) == path


def test_new_commit(hub, user):
    hub.files = {GGUF: WEIGHTS, "model-Q8_0.gguf": b"old", "model-F16.gguf": b"left behind"}
    _, _, left_behind = (user.pull(f"{REPO}:{tag}") for tag in ("Q4_K_M", "Q8_0", "F16"))
    hub.commit = "b" * 40
    hub.files["model-Q8_0.gguf"] = b"new"
    hub.downloads.clear()
    assert user.pull().parent.name == hub.commit
    assert user.pull(f"{REPO}:Q8_0").read_bytes() == b"new"
    assert hub.downloads == [("model-Q8_0.gguf", 0)]
    assert (user.repository / "refs/main").read_text() == hub.commit
    assert user.pull(f"{REPO}:Q8_0", HF_HUB_OFFLINE=1).read_bytes() == b"new"
    assert user.pull(f"{REPO}:F16", HF_HUB_OFFLINE=1) == left_behind


def test_run_downloads_once_and_then_asks_nothing(hub, user, mini_gguf):
    hub.files = {mini_gguf.name: mini_gguf.read_bytes()}
    arguments = ("Hello", "--temp", "0", "-n", "8")
    expected = user.run("run", mini_gguf, *arguments).stdout
    assert expected.strip()
    assert "'heron pull' downloads one" in user.refusal("info", REPO)
    assert not hub.requests
    assert user.run("run", REPO, *arguments).stdout == expected
    hub.requests.clear()
    (user.home / "owner").mkdir()
    assert user.run("run", REPO, *arguments).stdout == expected
    assert not hub.requests


@pytest.mark.parametrize(
    "model", ["models/x.gguf", "models/X.GGUF", "x.gguf", "./a/b", "/a/b", "a/b/", "here/typo", "typo", DATA / "typo"]
)
def test_mistyped_path_is_not_sent_to_the_hub(hub, user, model):
    (user.home / "here").mkdir()
    assert f"{model}: no such file" in user.refusal("run", model, "Hello")
    assert not hub.requests


def test_only_pull_checks_a_cached_file(hub, user):
    """Reading all of a large model twice would slow every start."""
    hub.files = {GGUF: (DATA / "tiny/llama/model.gguf").read_bytes()}
    path = user.pull()
    path.write_bytes(changed := hub.files[GGUF].replace(b"general.name", b"general.note"))
    hub.requests.clear()
    assert user.run("run", REPO, "Hello", "-n", "1", "-c", "64", "-t", "1").returncode == 0
    assert not hub.requests and path.read_bytes() == changed != hub.files[GGUF]
