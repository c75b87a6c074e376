"""GET /metrics, read with Prometheus's own parser."""

import time

import pytest
from prometheus_client.parser import text_string_to_metric_families
from serving import CHAT, ENDLESS, HELLO, Server, hang_up, start_stream

HISTOGRAMS = ["queue", "time_to_first_token", "time_per_token", "request_duration"]


def test_the_figures_agree_with_the_replies(mini_gguf):
    with Server(mini_gguf, "-c", "256", "-t", "1") as server:
        start = time.monotonic()
        replies = [server.post(CHAT, {**HELLO, "max_tokens": limit}) for limit in (1, 5, 100)]
        elapsed = time.monotonic() - start
        server.request("POST", CHAT, {})
        server.request("GET", "/nowhere")
        server.await_metric("heron_reply_tokens_total", sum(reply["usage"]["completion_tokens"] for reply in replies))
        page, figures = server.request("GET", "/metrics"), server.metrics()

    assert page.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    for family in text_string_to_metric_families(page.body.decode()):
        assert family.name.startswith("heron_") and family.documentation
        assert family.type in ("counter", "gauge", "histogram")
    by_status = {name.split()[1]: value for name, value in figures.items() if name.startswith("heron_requests_total")}
    assert by_status == {"200": 3, "400": 1, "404": 1}
    timings = [reply["timings"] for reply in replies]
    assert figures["heron_computed_tokens_total"] == sum(timing["prompt_n"] for timing in timings)
    assert figures["heron_cached_tokens_total"] == sum(timing["cache_n"] for timing in timings)
    assert figures["heron_requests_held"] == figures["heron_request_body_bytes"] == 0

    for name, count in zip(HISTOGRAMS, [3, 3, 2, 3], strict=True):
        buckets = [value for key, value in figures.items() if key.startswith(f"heron_{name}_seconds_bucket")]
        assert buckets == sorted(buckets)
        assert figures[f"heron_{name}_seconds_bucket +Inf"] == figures[f"heron_{name}_seconds_count"] == count
    queue, first, per_token, duration = (figures[f"heron_{name}_seconds_sum"] for name in HISTOGRAMS)
    assert 0 <= queue < first < duration < elapsed
    assert per_token == pytest.approx(sum(timing["predicted_per_token_ms"] for timing in timings) / 1000, abs=2e-6)


def test_status_routes_answer_during_a_prefill(smollm):
    with Server(smollm, "-t", "1") as server:
        connection, _ = start_stream(server, {**ENDLESS, "prompt": "two " * 8000})
        server.await_metric("heron_requests_running", 1)
        assert [server.request("GET", path).status for path in ("/health", "/v1/models")] == [200, 200]
        assert server.metrics()["heron_reply_tokens_total"] == 0
        hang_up(connection)
        server.await_metric("heron_requests_total 499", 1)
