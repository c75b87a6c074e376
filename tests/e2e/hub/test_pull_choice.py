"""Which files a name means."""

from urllib.parse import quote

import pytest

from .mock_hub import REPO
from .user import FOLDER, GGUF, SHARDED_FOLDER, contents

SPLIT = [f"UD-Q8_K_XL/m-UD-Q8_K_XL-0000{part}-of-00003.gguf" for part in (1, 2, 3)]
COMPANIONS = ["a-mmproj-F16.gguf", "imatrix_unsloth.gguf", "a-mtp-Q8_0.gguf", "dflash-m-Q4_K_M.gguf"]
MODELS = [
    *["m-BF16.gguf", "m-F16.gguf", "m-Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf", "z-Q4_K_XL.gguf", "m-UD-Q5_K_XL.gguf"],
    *["m-Q6_K_L.gguf", "m.q8_0.gguf", "m_IQ4_XS.gguf", "Q3_K_S/weights.gguf", "m-MTP-Q2_K.gguf", "plain.gguf"],
    *["m-Q4_0-imatrix.gguf", "odd name #1 50%?/é+-Q5_0.gguf", *SPLIT],
]


def named_after_themselves(paths):
    return {path: path.encode() for path in paths}


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        (":latest", ["m-Q4_K_M.gguf"]),
        (":q4_k_m", ["m-Q4_K_M.gguf"]),
        (":Q8_0", ["m.q8_0.gguf"]),
        (":F16", ["m-F16.gguf"]),
        (":bf16", ["m-BF16.gguf"]),
        (":ud-q4_k_xl", ["m-UD-Q4_K_XL.gguf"]),
        (":Q4_K_XL", ["z-Q4_K_XL.gguf"]),
        (":Q5_K_XL", ["m-UD-Q5_K_XL.gguf"]),
        (":IQ4_XS", ["m_IQ4_XS.gguf"]),
        (":Q3_K_S", ["Q3_K_S/weights.gguf"]),
        (":Q2_K", ["m-MTP-Q2_K.gguf"]),
        (":Q4_0", ["m-Q4_0-imatrix.gguf"]),
        (":Q5_0", ["odd name #1 50%?/é+-Q5_0.gguf"]),
        (":plain", ["plain.gguf"]),
        (":m-Q6_K_L.gguf", ["m-Q6_K_L.gguf"]),
        (":UD-Q8_K_XL", SPLIT),
    ],
)
def test_tag_chooses_files(hub, user, tag, expected):
    hub.files = named_after_themselves(COMPANIONS + MODELS)
    hub.page_size = 4
    snapshot = user.repository / "snapshots" / hub.commit
    assert user.pull(REPO + tag) == snapshot / expected[0]
    assert contents(snapshot) == named_after_themselves(expected)
    assert user.pull(REPO + tag, HF_HUB_OFFLINE=1) == snapshot / expected[0]


@pytest.mark.parametrize("tag", ["Q6_K", "Q4_K", "K_M", "UD", "Q4_XS", "mmproj"])
def test_unknown_tag_lists_the_tags(hub, user, tag):
    hub.files = named_after_themselves(COMPANIONS + MODELS)
    listed = user.refusal("pull", f"{REPO}:{tag}").partition("the tags are ")[2].split(", ")
    assert sorted(listed) == [
        *["BF16", "F16", "IQ4_XS", "Q2_K", "Q3_K_S", "Q4_0", "Q4_K_M", "Q4_K_XL", "Q5_0", "Q6_K_L"],
        *["UD-Q4_K_XL", "UD-Q5_K_XL", "UD-Q8_K_XL", "plain", "q8_0"],
    ]
    assert not hub.downloads


@pytest.mark.parametrize(
    ("paths", "expected"),
    [(["m-F16.gguf", "m-Q8_0.gguf"], "m-Q8_0.gguf"), (["m-Q6_K.gguf", "m-F16.gguf", *COMPANIONS], "m-F16.gguf")],
)
def test_default_without_q4_k_m(hub, user, paths, expected):
    hub.files = named_after_themselves([*paths, "config.json"])
    assert user.pull().name == expected


@pytest.mark.parametrize("needed", [FOLDER, SHARDED_FOLDER], ids=["single", "sharded"])
def test_folder_gets_only_what_heron_reads(hub, user, needed):
    extras = ["README.md", "onnx/model.onnx", "onnx/config.json", "original/model.safetensors", "pytorch_model.bin"]
    hub.files = needed | named_after_themselves([*extras, "consolidated.safetensors", GGUF, "Icon\r"])
    assert contents(user.pull()) == needed
    assert user.pull(f"{REPO}:Q4_K_M").name == GGUF


@pytest.mark.parametrize(
    ("files", "tag", "cause"),
    [
        (FOLDER, ":Q4_K_M", "no GGUF files to choose among; leave out ':Q4_K_M'"),
        (named_after_themselves(["config.json", "pytorch_model.bin", *COMPANIONS[:2]]), "", "neither a GGUF model nor"),
        (named_after_themselves(["config.json", "model.safetensors"]), "", "has no tokenizer.json"),
        (named_after_themselves(SPLIT[::2]), "", f"lacks {SPLIT[1]}"),
        (SHARDED_FOLDER | {"model.safetensors.index.json": b"{}"}, "", "has no weight_map"),
        (SHARDED_FOLDER | {"model.safetensors.index.json": b'{"weight_map": {"a": "../x"}}'}, "", "repository lacks"),
    ],
)
def test_unusable_repository(hub, user, files, tag, cause):
    hub.files = files
    assert cause in user.refusal("pull", REPO + tag)


@pytest.mark.parametrize("name", ["hf.co/owner/model:Q4_K_M", "https://huggingface.co/owner/model", "owner/model/"])
def test_other_spellings_of_a_name(user, name):
    assert user.pull(name).name == GGUF


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("hf://owner/model", "m-Q4_K_M.gguf"),
        ("hf://owner/model:F16", "m-F16.gguf"),
        ("hf://owner/model/Q3_K_S/weights.gguf", "Q3_K_S/weights.gguf"),
        ("hf://models/owner/model@main/m-F16.gguf", "m-F16.gguf"),
        ("hf://owner/model/odd name #1 50%?/é+-Q5_0.gguf", "odd name #1 50%?/é+-Q5_0.gguf"),
        ("https://huggingface.co/owner/model/resolve/main/m-F16.gguf?download=true", "m-F16.gguf"),
        ("https://www.huggingface.co/owner/model/blob/main/m.q8_0.gguf#top", "m.q8_0.gguf"),
        (f"https://hf.co/owner/model/resolve/main/{quote(MODELS[13])}", MODELS[13]),
        (f"https://huggingface.co/owner/model/resolve/main/{SPLIT[1]}", SPLIT[0]),
        ("https://huggingface.co/owner/model/tree/main", "m-Q4_K_M.gguf"),
        ("https://huggingface.co/owner/model/tree/main/UD-Q8_K_XL/", SPLIT[0]),
        ("https://huggingface.co/owner/model?show_file_info=m-BF16.gguf", "m-BF16.gguf"),
        ("https://huggingface.co/owner/model/resolve/main/dflash-m-Q4_K_M.gguf", "dflash-m-Q4_K_M.gguf"),
    ],
)
def test_addresses(hub, user, address, expected):
    hub.files = named_after_themselves(COMPANIONS + MODELS)
    path = user.repository / "snapshots" / hub.commit / expected
    assert user.pull(address) == user.pull(address, HF_HUB_OFFLINE=1) == path


def test_address_on_a_mirror(hub, user):
    assert user.pull(f"{hub.url}/{REPO}/resolve/main/{GGUF}").name == GGUF
    assert "is not a Hugging Face name" in user.refusal("pull", f"{hub.storage.url}/{REPO}/resolve/main/{GGUF}")


def test_address_of_a_file_in_a_folder(hub, user):
    hub.files = FOLDER
    assert contents(user.pull(f"https://huggingface.co/{REPO}/resolve/main/model.safetensors")) == FOLDER


@pytest.mark.parametrize(
    ("address", "revision"),
    [
        (f"hf://{REPO}@v1.0/{GGUF}", "v1.0"),
        (f"{REPO}@{'b' * 40}:Q4_K_M", "b" * 40),
        (f"hf://{REPO}@refs/pr/3", "refs/pr/3"),
        (f"https://huggingface.co/{REPO}/resolve/refs%2Fpr%2F3/{GGUF}", "refs/pr/3"),
    ],
)
def test_another_revision_does_not_mix_with_main(hub, user, address, revision):
    main = user.pull()
    assert "is not in the cache" in user.refusal("pull", address, HF_HUB_OFFLINE=1)
    hub.commit, hub.files = "b" * 40, {GGUF: b"other"}
    hub.requests.clear()
    other = user.pull(address)
    assert [request.path for request in hub.requests[:2]] == [
        f"/api/models/{REPO}/tree/{revision}?recursive=true",
        f"/{REPO}/resolve/{revision}/{GGUF}",
    ]
    assert user.pull(HF_HUB_OFFLINE=1) == main
    assert user.pull(address, HF_HUB_OFFLINE=1) == other
    assert user.official(f"hf.try_to_load_from_cache('{REPO}', '{GGUF}', revision='{revision}')") == str(other)
    assert str(other) in user.refusal("run", "-hf", address, "Hello", HF_HUB_OFFLINE=1)


@pytest.mark.parametrize("name", ["a/b@", "a/b@..", "a/b@x%2F..%2F..", "a/b@%2Fx", "a/b@x%20", "hf.co/a/b/discussions"])
def test_bad_address_is_refused_without_a_request(hub, user, name):
    assert "is not a Hugging Face name" in user.refusal("pull", name)
    assert not hub.requests


@pytest.mark.parametrize(
    "name", ["", "model", "a/", "/a/b", "a/b/c", "../b", "a/..", "a--b/c", "a/b?x", "a/b:", "a b/c", "a/" + "b" * 97]
)
def test_bad_name_is_refused_without_a_request(hub, user, name):
    assert "is not a Hugging Face name" in user.refusal("pull", name)
    assert not hub.requests


@pytest.mark.parametrize("path", ["../../../x-Q8_0.gguf", "/x-Q8_0.gguf", "a/../../x.gguf", "a//x.gguf", "./x.gguf"])
def test_file_name_that_leaves_the_snapshot(hub, user, path):
    hub.files = {path: b"x"}
    assert "unsafe file name" in user.refusal()
    assert not list(user.home.iterdir())


@pytest.mark.parametrize(
    ("header", "value", "cause"),
    [
        ("X-Repo-Commit", "../" * 13 + "a", "no valid commit"),
        ("X-Repo-Commit", None, "no valid commit"),
        ("X-Linked-Etag", '"' + "../" * 21 + 'a"', "no valid checksum"),
        ("X-Linked-Size", "-1", "no valid size"),
        ("X-Linked-Size", "9" * 30, "no valid size"),
    ],
)
def test_bad_description_of_a_file(hub, user, header, value, cause):
    hub.overrides[GGUF][header] = value
    assert cause in user.refusal()
    assert not list(user.home.iterdir())
