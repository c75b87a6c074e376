"""Drafters that lie beside a model in its repository, or in one of their own."""

import re

import pytest
from model_files import GgufCopy, Value
from paths import DRAFTERS, MINI, MINI_FOLDER, TINY

from .mock_hub import REPO, answer_with
from .user import GGUF, contents

HYBRID = TINY / "qwen35" / "model.gguf"
MTP, DFLASH = "mtp-model-Q4_0.gguf", "dflash-model-Q4_0.gguf"
FILES = {
    GGUF: HYBRID.read_bytes(),
    MTP: (DRAFTERS / "mtp/mtp-model.gguf").read_bytes(),
    DFLASH: (DRAFTERS / "dflash2/model.gguf").read_bytes(),
}
SMALL = ("-c", "256", "-t", "1")


@pytest.fixture(autouse=True)
def repository(hub):
    hub.files = dict(FILES)


def fetched(hub):
    return sorted(path for path, _ in hub.downloads)


def run(user, *arguments, **variables):
    result = user.run("run", *arguments, "Hello", "-n", "6", "--temp", "0", *SMALL, **variables)
    assert result.returncode == 0, result.stderr
    return result


def planned(user, *arguments):
    """What the plan drafts with, apart from prompt lookup. `heron info` reads the cache alone."""
    result = user.run("info", *arguments, *SMALL)
    assert result.returncode == 0, result.stderr
    return re.findall(r"from (MTP|DFlash2?|a smaller model)", result.stdout)


@pytest.mark.parametrize(
    ("flags", "drafter", "kind"),
    [
        ((), DFLASH, "DFlash2"),
        (("--spec-type", "draft-mtp"), MTP, "MTP"),
        (("--spec-type", "draft-mtp", "--spec-type", "ngram-mod"), MTP, "MTP"),
        (("--spec-type", "draft-dflash"), DFLASH, "DFlash2"),
        (("-hfd", REPO), MTP, "MTP"),
        (("-hfd", REPO, "--spec-type", "draft-dflash"), DFLASH, "DFlash2"),
        (("-hfd", REPO, "-md", DFLASH), DFLASH, "DFlash2"),
        (("-md", f"{REPO}:Q4_0", "--spec-type", "draft-mtp"), MTP, "MTP"),
    ],
)
def test_it_is_fetched_with_the_model_and_then_works_offline(hub, user, flags, drafter, kind):
    reply = run(user, "-hf", REPO, *flags).stdout
    assert fetched(hub) == sorted([GGUF, drafter])
    hub.requests.clear()
    assert run(user, REPO, *flags).stdout == reply == run(user, HYBRID, "--spec-type", "none").stdout
    assert planned(user, REPO, *flags) == [kind]
    assert not hub.requests


@pytest.mark.parametrize("flags", [("--spec-type", "none"), ("--spec-type", "ngram"), ("--draft-max", "0")])
def test_it_can_be_declined_and_pulled_later(hub, user, flags):
    run(user, REPO, *flags)
    assert fetched(hub) == [GGUF]
    hub.requests.clear()
    assert "which 'heron pull' fetches" in run(user, REPO).stderr
    assert not hub.requests
    assert user.pull().name == GGUF
    assert planned(user, REPO) == ["DFlash2"]


@pytest.mark.parametrize(("kind", "drafters"), [("none", []), ("draft-mtp", [MTP]), ("auto", [DFLASH])])
def test_pull_takes_a_type(hub, user, kind, drafters):
    assert user.run("pull", REPO, "--spec-type", kind).stdout.endswith(f"/{GGUF}\n")
    assert fetched(hub) == sorted([GGUF, *drafters])


def test_a_named_type_is_fetched_for_a_cached_model(hub, user):
    user.pull()
    refusal = user.refusal("run", REPO, "--spec-type", "draft-mtp", "--offline")
    assert f"a drafter from {REPO} is not in the cache" in refusal
    run(user, REPO, "--spec-type", "draft-mtp")
    assert fetched(hub) == sorted(FILES)


@pytest.mark.parametrize(
    ("model", "tag", "drafters", "expected"),
    [
        ("m-Q4_K_M.gguf", "", ["mtp-m-BF16.gguf", "mtp-m-Q4_0.gguf", "mtp-m-Q8_0.gguf"], 1),
        ("m-UD-Q6_K_XL.gguf", "", ["mtp-m-BF16.gguf", "mtp-m-Q3_K.gguf", "mtp-m-Q8_0.gguf"], 2),
        ("m-Q4_K_M.gguf", ":q4_k_m", ["mtp-m-Q4_0.gguf", "mtp-m-Q4_K_M.gguf"], 1),
        ("big/m-Q8_0.gguf", "", ["big/deeper/mtp-m-Q8_0.gguf", "big/mtp-m-BF16.gguf", "mtp-m-Q8_0.gguf"], 1),
        ("big/m-Q8_0.gguf", "", ["bigger/mtp-m-Q8_0.gguf", "mtp-m-Q2_K.gguf"], 1),
    ],
)
def test_the_choice_among_several_is_llama_cpps(hub, user, model, tag, drafters, expected):
    hub.files = {path: path.encode() for path in (model, *drafters)}
    assert user.run("pull", REPO + tag, "--spec-type", "draft-mtp").returncode == 0
    assert fetched(hub) == sorted([model, drafters[expected]])


@pytest.mark.parametrize(("kind", "cause"), [("dflash", "has no dflash-*.gguf"), ("mtp", "holds no MTP head")])
def test_a_missing_drafter_is_noticed_before_the_weights(hub, user, kind, cause):
    hub.files = {GGUF: FILES[GGUF]}
    assert cause in user.refusal("run", "-hf", REPO, "--spec-type", f"draft-{kind}")
    assert not list(user.cache.rglob("*.gguf"))


@pytest.mark.parametrize("files", [{GGUF: FILES[GGUF]}, contents(TINY / "qwen2/model")], ids=["gguf", "folder"])
@pytest.mark.parametrize(("kind", "cause"), [("dflash", "holds no DFlash drafter"), ("mtp", "holds no MTP head")])
def test_a_model_is_not_fetched_in_a_drafters_place(hub, user, files, kind, cause):
    hub.files = files
    assert cause in user.refusal("run", HYBRID, "-hfd", REPO, "--spec-type", f"draft-{kind}")
    assert not [*user.cache.rglob("*.gguf"), *user.cache.rglob("*.safetensors")]


def test_a_models_own_head_needs_no_download(hub, user):
    hub.files = {GGUF: MINI.read_bytes(), MTP: FILES[MTP]}
    run(user, REPO)
    hub.requests.clear()
    run(user, REPO, "--spec-type", "draft-mtp")
    assert (fetched(hub), hub.requests) == ([GGUF], [])


def other_design(tmp_path):
    drafter = GgufCopy(DRAFTERS / "dflash/model.gguf")
    drafter.keys["dflash.sample_from_anchor"] = (True, Value.BOOL)
    return drafter.write(tmp_path / "other.gguf").read_bytes()


@pytest.mark.parametrize("fault", ["unsupported", "for another model", "damaged", "not served"])
def test_a_drafter_that_nobody_asked_for_never_stops_the_model(hub, user, tmp_path, fault):
    if fault == "not served":
        hub.faults[DFLASH] = [answer_with(400)]
    elif fault == "unsupported":
        hub.files[DFLASH] = other_design(tmp_path)
    else:
        hub.files[DFLASH] = b"GGUF" if fault == "damaged" else (MINI_FOLDER / "dflash-Q8_0.gguf").read_bytes()
    assert "the repository's drafter is not used" in run(user, REPO).stderr
    assert planned(user, REPO) == ["MTP"]


def test_a_whole_model_named_like_a_head_is_not_fetched(hub, user):
    hub.files = {GGUF: FILES[GGUF], "model-mtp-Q4_K_M.gguf": MINI.read_bytes()}
    assert "it is a whole model" in run(user, REPO).stderr
    assert [path.name for path in user.cache.rglob("*.gguf")] == [GGUF]


def test_a_drafter_that_nobody_asked_for_gives_way_to_the_memory_plan(hub, user):
    hub.files = {GGUF: MINI.read_bytes(), DFLASH: (MINI_FOLDER / "dflash2-Q8_0.gguf").read_bytes()}
    user.pull()
    assert planned(user, REPO) == ["DFlash2"]
    assert re.search("drafts +none", user.run("info", REPO, "-c", "262144", "--memory", "700").stdout)


def test_a_smaller_model_is_taken_and_not_its_own_drafter(hub, user):
    assert "the drafter owner/model does not fit" in (refusal := user.refusal("run", MINI, "-md", REPO, "Hello"))
    assert "its vocabulary has 320 tokens" in refusal  # which is said only of a whole model


@pytest.mark.parametrize(
    "files", [contents(DRAFTERS / "dflash/model"), {DFLASH: FILES[DFLASH]}], ids=["folder", "gguf"]
)
def test_a_repository_with_only_a_drafter(hub, user, files):
    hub.files = files
    run(user, HYBRID, "-md", REPO)
    assert contents(user.repository / "snapshots" / hub.commit) == files
    hub.requests.clear()
    run(user, HYBRID, "-md", REPO)
    assert planned(user, HYBRID, "-hfd", REPO)[0].startswith("DFlash")
    assert not hub.requests
    assert user.pull() == user.pull(HF_HUB_OFFLINE=1)
