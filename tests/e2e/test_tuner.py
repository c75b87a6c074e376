"""The tuner, on the stand-in GPU. That is too slow for its timings to decide anything, but its bits count."""

import json
import re

import numpy as np
import pytest
from gpu import tuned, with_gpu
from test_gpu import HYBRID, SMALL, heron
from test_logits import logits, recorded

DEFAULTS = "fusion=1,block_rows=256,few_rows=64,shared_kv=512,gdn_columns=4,graphs=1"
WRONG = "wrong=gdn_recur_8x4"
NEW = "is new to this build or driver"


def run(env):
    return heron("run", HYBRID, "Hello", "-n", "8", "--temp", "0", *SMALL, env=env)


@pytest.fixture(scope="module")
def diagnosed(tmp_path_factory):
    """A cache, after `heron doctor` on a card that gets one variant wrong; and what that wrote."""
    cache = tmp_path_factory.mktemp("cache")
    report = cache / "report.txt"
    env = tuned(with_gpu(faults=WRONG), cache)
    return cache, heron("doctor", "--report", report, "--shape", "tiny", "-d", "0", env=env), report.read_text()


def test_a_variant_with_other_bits_is_dropped_and_reported(diagnosed):
    _, result, report = diagnosed
    assert result.returncode == 1 and result.stdout.count("FAILED") == 1
    assert "gdn_columns=4 is dropped, which costs only speed, since its bits differ" in report
    assert re.search(r"^    gdn_columns +1: +[\d.]+ +2: +[\d.]+\* +4: +dropped", report, re.MULTILINE)
    assert re.search(r"^    block_rows( +\d+: +[1-9][\d.]*){4}\*$", report, re.MULTILINE)


def test_a_load_takes_the_kept_choice_and_answers_rightly(diagnosed):
    cache = diagnosed[0]
    (kept,) = (cache / "heron/tuning").glob("gfx1201-*.json")
    assert json.loads(kept.read_text())["chosen"] == DEFAULTS.replace("columns=4", "columns=2")
    result = run(tuned(with_gpu(faults=WRONG), cache))
    assert NEW not in result.stderr and "runs without the variant gdn_columns=4" in result.stderr
    assert result.returncode == 0 and result.stdout == run(with_gpu()).stdout != ""
    assert run(with_gpu(faults=WRONG)).returncode == 1  # untuned, the load's check has to stop it


def starts_tuning(cache, cards="amd", faults=""):
    """The card is lost early in the tuning, which spares the test the rest."""
    return NEW in run(tuned(with_gpu(cards, f"{faults} wait=12"), cache)).stderr


def test_the_choice_is_for_one_chip_and_driver(diagnosed, tmp_path):
    (kept,) = (diagnosed[0] / "heron/tuning").glob("gfx1201-*.json")
    copy = tmp_path / "heron/tuning" / kept.name
    copy.parent.mkdir(parents=True)
    copy.write_text(kept.read_text())
    assert not starts_tuning(tmp_path)
    assert heron("doctor", env=tuned(with_gpu(faults="wait=12"), tmp_path)).returncode == 1
    assert not starts_tuning(tmp_path)  # the failure has left it alone
    assert starts_tuning(tmp_path, "gfx1151") and starts_tuning(tmp_path, faults="version=71300000")
    changes = ({"version": 2}, {"chosen": "x"}, {"knobs_tuned": 7})
    for damaged in (kept.read_text()[:30], "[]", *(json.dumps(json.loads(kept.read_text()) | one) for one in changes)):
        copy.write_text(damaged)
        assert starts_tuning(tmp_path)


def test_a_tuning_that_was_cut_short_goes_on_and_survives_a_refused_launch(diagnosed, tmp_path):
    (kept,) = (diagnosed[0] / "heron/tuning").glob("gfx1201-*.json")
    copy = tmp_path / "heron/tuning" / kept.name
    copy.parent.mkdir(parents=True)
    copy.write_text(json.dumps({"version": 1, "knobs_tuned": 4, "chosen": "plain,block_rows=64"}))
    result = run(tuned(with_gpu(faults="refused=gdn_recur_8x2"), tmp_path))
    assert result.returncode == 0 and re.findall(r"(\d) of 6", result.stderr) == ["5", "6"]
    assert "runs without the variant gdn_columns=2" in result.stderr
    assert (
        json.loads(copy.read_text())["chosen"]
        == "fusion=0,block_rows=64,few_rows=16,shared_kv=0,gdn_columns=1,graphs=1"
    )


def test_the_first_load_tunes_and_shows_its_progress(tmp_path):
    result = run(tuned(with_gpu(), tmp_path))
    assert result.returncode == 0 and result.stdout == run(with_gpu()).stdout
    assert re.search(rf"{NEW}.*\n.*tuning ROCm0, 1 of 6: fusion\n(.*\n)*.*tuned ROCm0: fusion=", result.stderr)
    assert len(list((tmp_path / "heron/tuning").iterdir())) == 1


@pytest.mark.parametrize("family", ["qwen35moe", "gemma3"])
def test_variants_do_not_change_a_models_logits(family):
    tokens = recorded(family, "model.gguf")["tokens"]
    first, *others = (
        logits(HYBRID.parents[1] / family / "model.gguf", tokens, env=with_gpu() | {"HERON_GPU_VARIANTS": variants})
        for variants in ("default", "plain", "plain, block_rows=64 ,shared_kv=1,gdn_columns=2")
    )
    assert np.isfinite(first).all() and all(np.array_equal(first, other) for other in others)


def test_a_misspelt_variant_is_refused_with_the_choices():
    result = run(with_gpu() | {"HERON_GPU_VARIANTS": "default,block_rows=96"})
    assert result.returncode == 1
    assert re.search(r"HERON_GPU_VARIANTS.*'block_rows=96'.* block_rows=0\|64\|128\|256,", result.stderr)
