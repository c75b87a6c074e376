"""Downloads over a bad network, onto a full disk, and beside another download."""

import contextlib
import fcntl
import os
import re
import struct
import subprocess
import termios

import pytest
from filelock import FileLock
from paths import HERON

from .mock_hub import PATIENCE, REPO, Handler, Server, answer_with, drop_after, stall_after
from .user import FOLDER, GGUF, WEIGHTS


def leave_partial(hub, user, data):
    path = user.repository / "blobs" / f"{hub.checksum(GGUF)}.incomplete"
    path.parent.mkdir(parents=True)
    path.write_bytes(data)


def offsets(hub):
    return [start for _, start in hub.downloads]


@pytest.mark.parametrize(
    ("partial", "expected"),
    [(WEIGHTS[:1234], [1234]), (WEIGHTS, []), (b"wrong", [5, 0]), (WEIGHTS + b"more", [0])],
    ids=["begun", "finished", "damaged", "too-long"],
)
def test_resume(hub, user, partial, expected):
    leave_partial(hub, user, partial)
    assert user.pull().read_bytes() == WEIGHTS
    assert offsets(hub) == expected
    assert [path.name for path in (user.repository / "blobs").iterdir()] == [hub.checksum(GGUF)]


def test_server_that_ignores_the_range(hub, user):
    leave_partial(hub, user, WEIGHTS[:1234])
    hub.faults[GGUF] = [answer_with(200, WEIGHTS)]
    assert user.pull().read_bytes() == WEIGHTS
    assert offsets(hub) == [1234]


def test_server_that_sends_another_range(hub, user):
    leave_partial(hub, user, WEIGHTS[:1234])
    hub.faults[GGUF] = [answer_with(206, WEIGHTS[12:], {"Content-Range": "bytes 12-299999/300000"})]
    assert "another range" in user.refusal()
    assert user.pull().read_bytes() == WEIGHTS
    assert offsets(hub) == [1234, 1234]


@pytest.mark.parametrize("announce_length", [True, False])
def test_dropped_connections_are_retried_while_bytes_arrive(hub, user, announce_length):
    hub.faults[GGUF] = [drop_after(10_000, announce_length)] * 12
    assert user.pull().read_bytes() == WEIGHTS
    assert offsets(hub) == list(range(0, 130_000, 10_000))


def test_stalled_connection_is_retried(hub, user):
    hub.faults[GGUF] = [stall_after(1, hub.released)]
    assert user.pull(HF_HUB_DOWNLOAD_TIMEOUT=1).read_bytes() == WEIGHTS
    assert offsets(hub) == [0, 1]


def test_busy_server_is_retried_and_then_given_up(hub, user):
    hub.faults[GGUF] = [drop_after(500)] + [answer_with(503, b"busy", {"Retry-After": 0})] * 5
    result = user.run("pull", REPO)
    assert result.returncode == 1
    assert "HTTP 503" in result.stderr.splitlines()[-1]
    assert "unguessable" not in result.stderr
    hub.faults[GGUF] = [answer_with(429, b"slow down", {"Retry-After": 0})]
    assert user.pull().read_bytes() == WEIGHTS
    assert offsets(hub) == [0] + [500] * 7


@pytest.mark.parametrize(("limit", "seconds"), [('"resolvers";r=0;t=1', 1), ('"resolvers";r=10;t=200', 0)])
def test_the_hubs_rate_limit_is_waited_out(hub, user, limit, seconds):
    hub.faults[GGUF] = [answer_with(429, b"slow down", {"RateLimit": limit})]
    result = user.run("pull", REPO)
    assert result.returncode == 0
    assert f"HTTP 429; trying again in {seconds} s" in result.stderr


@pytest.mark.parametrize("path", ["config.json", "model.safetensors"], ids=["sha1", "sha256"])
def test_wrong_bytes_are_discarded(hub, user, path):
    hub.files = FOLDER
    hub.faults[path] = [answer_with(200, FOLDER[path][:-1] + b"?")]
    assert f"{path}: the download does not match its checksum" in user.refusal()
    assert not list((user.repository / "blobs").glob(hub.checksum(path) + "*"))
    assert (user.pull() / path).read_bytes() == FOLDER[path]


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        ([answer_with(200, WEIGHTS + b"x")], "more than the file's 300000 bytes"),
        ([answer_with(200, WEIGHTS[:9])] * 2, "only 9 of the file's 300000 bytes"),
        ([answer_with(302, headers={"Location": "file:///dev/zero"})], "Unsupported protocol"),
        ([answer_with(302, headers={"Location": f"/{GGUF}"})] * 20, "redirects"),
        ([answer_with(404, headers={"X-Error-Code": "EntryNotFound"})], "no such file"),
    ],
)
def test_bad_answer(hub, user, faults, cause):
    hub.faults[GGUF] = list(faults)
    assert cause in user.refusal()


def test_page_in_place_of_a_listing(user):
    with Server(lambda handler: handler.reply(200, b"<html>Sign in to this network</html>")) as portal:
        assert "not a list of files" in user.refusal(HF_ENDPOINT=portal.url)


def test_endless_listing(user):
    with Server(lambda handler: handler.reply(200, b"[]", {"Link": '</?cursor=1>; rel="next"'})) as endless:
        assert "more than 1000 pages" in user.refusal(HF_ENDPOINT=endless.url)


def test_model_larger_than_the_disk_is_refused_at_once(hub, user):
    hub.overrides[GGUF]["X-Linked-Size"] = 10**15 - 1
    assert "not enough disk space: the download needs 1000000.00 GB" in user.refusal()
    assert not hub.downloads


def test_a_huge_file_is_asked_for_in_ranges(hub, user):
    hub.overrides[GGUF]["X-Linked-Size"] = 250 * 10**9
    hub.faults[GGUF] = [Handler.reply, answer_with(400)]  # the first range ends early, as the mock's file does
    assert "HTTP 400" in user.refusal(**user.preload("endless_disk"))
    ranges = [request.headers["Range"] for request in hub.storage.requests]
    assert ranges == [f"bytes={start}-{start + (8 << 30) - 1}" for start in (0, len(WEIGHTS))]


def test_failed_write_keeps_what_arrived(hub, user):
    limited = ["bash", "-c", f'trap "" XFSZ; ulimit -f 100; exec "$0" pull {REPO}', HERON]
    result = subprocess.run(limited, capture_output=True, timeout=PATIENCE, **user.options({}))
    assert result.returncode == 1
    assert re.search("cannot write .*incomplete: File too large", result.stderr)
    assert user.pull().read_bytes() == WEIGHTS
    assert offsets(hub) == [0, 100 * 1024]


def test_two_pulls_download_once(hub, user):
    hub.faults[GGUF] = [stall_after(1000, hub.released)]
    with user.start_pull() as first:
        assert first.stderr.readline().startswith("downloading")
        with user.start_pull() as second:
            notice = second.stderr.readline()
            hub.released.set()
            assert "waiting for another program" in notice
            assert first.stdout.read() == second.stdout.read()
    assert (first.returncode, second.returncode, offsets(hub)) == (0, 0, [0])


def test_waits_for_the_lock_that_huggingface_hub_takes(hub, user):
    lock = FileLock(user.cache / ".locks" / user.repository.name / f"{hub.checksum(GGUF)}.lock")
    lock.acquire()
    with user.start_pull() as process:
        notice, downloads = process.stderr.readline(), len(hub.downloads)
        lock.release()
        process.communicate(timeout=PATIENCE)
    assert "waiting for another program" in notice
    assert (downloads, process.returncode) == (0, 0)


def test_plain_progress_without_a_terminal(user):
    assert user.run("pull", REPO).stderr == f"downloading {GGUF}: 300.0 kB\n"
    assert user.run("pull", REPO).stderr == ""


@pytest.mark.parametrize("columns", [30, 80, 200])
def test_bar_fits_the_terminal(hub, user, columns):
    hub.files = {"long-" * 20 + GGUF: WEIGHTS}
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    subprocess.run([HERON, "pull", REPO], stderr=terminal, check=True, timeout=PATIENCE, **user.options({}))
    os.close(terminal)
    output = ""
    with open(screen, "rb", buffering=0) as stream, contextlib.suppress(OSError):  # a closed terminal reads as EIO
        while chunk := stream.read(4096):
            output += chunk.decode()
    frames = re.findall("\r([^\r]*)\x1b\\[K", output)
    assert all(len(frame) < columns and GGUF in frame for frame in frames)
    assert "0%" in frames[0]
    assert "100%" in frames[-1]
    assert bool(re.search(r"\[=+\]", frames[-1])) == (columns >= 80)
