"""Many clients at once, for long, on a server with too little memory for them."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from random import Random

import pytest
from paths import DATA, real_templates
from planning import least_memory
from serving import PATIENCE, Server
from traffic import Client, cases

MODEL = DATA / "tiny" / "qwen35" / "model.gguf"
FLAGS = ("-c", "2048", "--chat-template-file", real_templates() / "qwen3_5_think.jinja")
# Fixed, so that glibc gives freed memory back, and does not learn to keep it.
EAGER_FREEING = {"MALLOC_MMAP_THRESHOLD_": "32768", "MALLOC_TRIM_THRESHOLD_": "32768"}
WARM_UP_WAVES = 3  # in which the heap grows to the busiest moment's needs


def solo_replies(sets):
    with (
        Server(MODEL, *FLAGS, "-t", "1", "-np", "1", "--spec-type", "none") as server,
        closing(Client(server, None)) as client,
    ):
        return {case: client.ask(case) for case in cases(Random(0), sets)}


@contextmanager
def crowded_server(threads, folder):
    """Its pool, host cache and disk cache all overflow."""
    flags = ("-t", str(threads), "-np", "16", "--cache-ram", "1", "--cache-dir", folder, "--cache-disk", "4")
    memory = least_memory(MODEL, *FLAGS[:2], *flags)
    with Server(MODEL, *FLAGS, *flags, "--memory", str(memory), env=os.environ | EAGER_FREEING) as server:
        yield server


def visit(server, expected, seed, requests):
    random = Random(seed)
    with closing(Client(server, random)) as client:
        for case in random.choices(list(expected), k=requests):
            (send,) = random.choices([client.ask, client.ask_slowly, client.hang_up], [7, 1, 2])
            assert send(case) == (None if send == client.hang_up else expected[case]), case


def run_wave(server, expected, wave, clients, requests):
    """Returns once the server has let go of everything."""
    shares = [len(range(client, requests, clients)) for client in range(clients)]
    seeds = range(wave * clients, (wave + 1) * clients)
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(partial(visit, server, expected), seeds, shares))
    server.await_metric("heron_connections", 1)
    for gauge in "requests_held", "request_body_bytes", "requests_running", "cache_active_tokens":
        server.await_metric(f"heron_{gauge}", 0)


def descriptors(server):
    return set(os.listdir(f"/proc/{server.process.pid}/fd"))


def await_descriptors(server, usual):
    """The last connection, or a file of the disk cache, may be open for a moment more."""
    deadline = time.monotonic() + PATIENCE
    while extra := descriptors(server) - usual:
        assert time.monotonic() < deadline, f"descriptors {extra} stay open"
        time.sleep(0.02)


def test_a_short_soak(tmp_path):
    expected = solo_replies(sets=1)
    with crowded_server(2, tmp_path) as server:
        usual = descriptors(server)
        run_wave(server, expected, 0, clients=16, requests=300)
        await_descriptors(server, usual)
        assert server.metrics()["heron_requests_total 499"] > 0


@pytest.mark.soak
def test_ten_thousand_requests(tmp_path):
    expected, memory = solo_replies(sets=8), []
    with crowded_server(1, tmp_path) as server:
        usual = descriptors(server)
        for wave in range(WARM_UP_WAVES + 10):
            run_wave(server, expected, wave, clients=64, requests=1000)
            await_descriptors(server, usual)
            memory.append(server.memory("RssAnon"))
        metrics = server.metrics()
    for name in "requests_total 499", "preemptions_total", "cache_host_bytes", "cache_disk_bytes":
        assert metrics[f"heron_{name}"] > 0, "the load was too light to prove anything"
    print("KiB after each wave:", [size >> 10 for size in memory])
    memory = memory[WARM_UP_WAVES:]
    # A leak raises the floor, where fragments of the heap come and go. This is 150 bytes a request.
    assert min(memory[-3:]) - min(memory[:3]) < 1 << 20
