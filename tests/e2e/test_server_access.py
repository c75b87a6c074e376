"""Who may use the server: addresses, keys, origins and host names."""

import os
import subprocess

import openai
import pytest
from paths import HERON
from serving import CHAT, COMPLETIONS, GREETING, HELLO, PATIENCE, Server, error_of, has_ipv6, needs_ipv6

SMALL = ("-c", "256", "-t", "1")
LOOPBACKS = ["127.0.0.1", "::1"] if has_ipv6() else ["127.0.0.1"]
GUARDED = [("POST", CHAT), ("POST", COMPLETIONS), ("GET", "/v1/models"), ("GET", "/metrics"), ("GET", "/nowhere")]
KEYS = ["secret-a", "secret-b", "secret-c", "secret-d", "secret#e"]
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization, x-stainless-os"}


@pytest.fixture(scope="module")
def plain(mini_gguf):
    with Server(mini_gguf, *SMALL) as running:
        yield running


@pytest.fixture(scope="module")
def guarded(mini_gguf, tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "keys.txt"
    file.write_bytes(b"\xef\xbb\xbfsecret-d # alice, bob\r\n\r\n# the team\r\n\xef\xbb\xbf secret#e\t#carol ")
    keys = ["--api-key", "secret-a, secret-b", "--api-key=secret-c", "--api-key-file", file]
    origins = [
        "--cors-origins",
        "https://App.example:443/,localhost",
        "--cors-origins",
        "http://b.example:81,moz-extension://*",
    ]
    with Server(mini_gguf, *SMALL, *keys, *origins, "--allowed-hosts", "proxy.example:443,heron") as running:
        yield running
    assert "secret" not in "".join(running.log)


def status_of(server, path="/health", host="127.0.0.1", **headers):
    return server.request("GET", path, headers=headers, host=host).status


def cors_headers(reply):
    return {name: value for name, value in reply.headers.items() if name.startswith("Access-Control")}


@pytest.mark.parametrize("origin", ["https://other.example", "http://localhost:1", "null", ""])
def test_a_foreign_origin_is_refused(plain, origin):
    for method, path in [*GUARDED, ("GET", "/health"), ("OPTIONS", CHAT)]:
        reply = plain.request(method, path, headers={"Origin": origin, **PREFLIGHT})
        assert "--cors-origins" in error_of(reply, 403)["message"]
        assert not cors_headers(reply)


def test_the_servers_own_origin_is_served(plain):
    assert GREETING in plain.request("POST", CHAT, HELLO, headers={"Origin": f"http://127.0.0.1:{plain.port}"}).body


@pytest.mark.parametrize(
    "name", ["other.example", "localhost.example", "127.0.0.1.example", "notlocalhost", "192.0.2.1"]
)
def test_a_foreign_host_is_refused(plain, name):
    host = f"{name}:{plain.port}"
    for address in LOOPBACKS:
        reply = plain.request("GET", "/v1/models", headers={"Host": host, "Origin": f"http://{host}"}, host=address)
        assert "--allowed-hosts" in error_of(reply, 403)["message"]


@pytest.mark.parametrize(
    "host", ["localhost", "LocalHost.:80", "app.localhost:1", "127.0.0.2:8080", "[::1]:1", "[::1]"]
)
def test_loopbacks_names_are_served(plain, host):
    assert status_of(plain, Host=host) == 200


def test_allowed_hosts(guarded):
    hosts = ["Proxy.example", "heron:8080", "localhost", "a.proxy.example", "hero"]
    assert [status_of(guarded, Host=host) for host in hosts] == [200, 200, 200, 403, 403]
    assert status_of(guarded, Host="proxy.example", Origin="https://proxy.example") == 200


def test_a_key_guards_everything_but_health(guarded):
    wrong = ["secret-", "secret-aa", "SECRET-A", "secret", "# the team", "secret-d # alice, bob", ""]
    attempts = [{}, {"Authorization": "Basic secret-a"}, {"Authorization": "secret-a"}]
    attempts += [{"Authorization": f"Bearer {key}"} for key in wrong] + [{"x-api-key": key} for key in wrong]
    for address in LOOPBACKS:
        assert status_of(guarded, host=address) == 200
        for method, path in [*GUARDED, ("OPTIONS", CHAT), ("GET", "/health/../metrics?key=secret-a")]:
            for headers in attempts:
                reply = guarded.request(method, path, headers=headers, host=address)
                assert error_of(reply, 401)["code"] == "invalid_api_key"
                assert reply.headers["WWW-Authenticate"].startswith("Bearer")


@pytest.mark.parametrize("key", KEYS)
def test_each_key_works_in_either_header(guarded, key):
    assert guarded.client.with_options(api_key=key).models.list().data
    assert status_of(guarded, "/metrics", authorization=f"bearer  {key}") == 200
    assert status_of(guarded, "/metrics", **{"X-Api-Key": key, "Authorization": "Bearer other"}) == 200


def test_the_client_understands_a_wrong_key(guarded):
    with pytest.raises(openai.AuthenticationError):
        guarded.client.models.list()


@pytest.mark.parametrize(
    "origin", ["https://app.example", "http://b.example:81", "http://localhost:5173", "moz-extension://1f-2e"]
)
def test_an_allowed_origin_gets_cors(guarded, origin):
    preflight = guarded.request("OPTIONS", CHAT, headers={"Origin": origin, **PREFLIGHT})
    assert preflight.status == 204
    assert "POST" in preflight.headers["Access-Control-Allow-Methods"]
    assert preflight.headers["Access-Control-Allow-Headers"] == PREFLIGHT["Access-Control-Request-Headers"]
    replies = [
        guarded.request("POST", CHAT, {**HELLO, "stream": stream}, headers={"Origin": origin, "x-api-key": key})
        for stream, key in [(False, KEYS[0]), (True, KEYS[0]), (False, "wrong")]
    ]
    assert [reply.status for reply in replies] == [200, 200, 401]
    for reply in preflight, *replies:
        assert (reply.headers["Access-Control-Allow-Origin"], reply.headers["Vary"]) == (origin, "Origin")


@pytest.mark.parametrize(
    "origin",
    ["http://app.example", "https://app.example.org", "http://b.example", "null", "https://moz-extension", "moz://a"],
)
def test_a_near_miss_of_an_allowed_origin_is_refused(guarded, origin):
    assert status_of(guarded, Origin=origin) == 403


def test_wildcards_and_a_key_from_the_environment(mini_gguf):
    flags = ["--cors-origins", "*", "--allowed-hosts", "*"]
    with Server(mini_gguf, *SMALL, *flags, env={**os.environ, "HERON_API_KEY": "one,two"}) as server:
        foreign = {"Host": "a.example", "Origin": "https://b.example"}
        assert status_of(server, "/v1/models", **foreign) == 401
        assert status_of(server, "/v1/models", **foreign, Authorization="Bearer two") == 200


def failure_of(*arguments, **environment):
    command = [HERON, "serve", "absent.gguf", "--port", "0", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=PATIENCE)
    assert result.returncode == 1
    return result.stderr


def test_a_source_of_keys_that_gives_none_or_is_unclear_is_an_error(tmp_path):
    (tmp_path / "blank").write_bytes(b"\xef\xbb\xbf\r\n \n# none\n")
    (tmp_path / "empty").touch()
    (tmp_path / "wide").write_text("secret", encoding="utf-16")
    causes = {"blank": "no key", "empty": "no key", "wide": "UTF-8", "absent": "No such file", "": "directory"}
    for name, line in {"commas": "k1,k2", "spaces": "k1 k2", "tabs": "alice\tk1"}.items():
        (tmp_path / name).write_text(f"k0\n{line}\n")
        causes[name] = "one key on each"
    for name, cause in causes.items():
        message = failure_of("--api-key", "a", "--api-key-file", tmp_path / name)
        assert f"--api-key-file: {tmp_path / name}" in message and cause in message
    assert "--api-key: holds no key" in failure_of("--api-key", " , ")
    assert "HERON_API_KEY: holds no key" in failure_of(HERON_API_KEY="")


def test_bad_names_in_flags():
    for origin in "example.com", "https://example.com/app", "https://*.example.com", "*://*", "://*", "":
        assert "--cors-origins: expected an origin" in failure_of("--cors-origins", origin)
    assert "--allowed-hosts: expected a host name" in failure_of("--allowed-hosts", "https://example.com")
    assert "--host: cannot resolve" in failure_of("--host", "")


@pytest.mark.parametrize(
    ("host", "reached", "is_wide"),
    [
        ("127.0.0.1", ["127.0.0.1"], False),
        ("localhost", LOOPBACKS, False),
        pytest.param("[::1]", ["::1"], False, marks=needs_ipv6),
        ("0.0.0.0", ["127.0.0.1"], True),
        ("::", LOOPBACKS, True),
        ("[::]", LOOPBACKS, True),
    ],
)
def test_host(mini_gguf, host, reached, is_wide):
    with Server(mini_gguf, *SMALL, "--host", host) as server:
        assert any(line.startswith("warning:") and "--api-key" in line for line in server.log) == is_wide
        for address in reached:
            assert status_of(server, host=address) == 200
            assert status_of(server, host=address, Host="box.example") == (200 if is_wide else 403)
            assert status_of(server, host=address, Origin="https://other.example") == 403


BROWSERS = [
    {"Origin": "http://nas:8080"},
    {"Referer": "http://nas:8080/"},
    {"Sec-Fetch-Site": "same-origin"},
    {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"},
]
PROGRAMS = [
    {"User-Agent": "curl/8.5.0"},
    {"User-Agent": "node", "Sec-Fetch-Mode": "cors", "Accept-Language": "*"},
    {"User-Agent": "Mozilla/5.0 (Windows NT; Windows NT 10.0; en-US) WindowsPowerShell/5.1"},
]


@pytest.mark.parametrize("name", ["heron", "llama-server", "crane-serve"])
def test_with_no_key_a_browser_needs_an_allowed_name_on_any_address(programs, mini_gguf, name):
    with Server("-m", mini_gguf, "--ctx-size", "256", "-t", "1", "--host", "0.0.0.0", program=programs[name]) as server:
        assert {status_of(server, "/v1/models", Host="nas:8080", **headers) for headers in BROWSERS} == {403}
        assert {status_of(server, "/v1/models", Host="nas:8080", **headers) for headers in PROGRAMS} == {200}
        for host in "192.0.2.1:8080", "localhost":
            assert status_of(server, Host=host, Origin=f"http://{host}", **BROWSERS[-1]) == 200


def test_crane_serve_listens_on_loopback_and_no_page_can_flush_it(programs, mini_gguf):
    with Server("-m", mini_gguf, "--ctx-size", "256", "-t", "1", program=programs["crane-serve"]) as server:
        assert f"listening on http://127.0.0.1:{server.port}\n" in server.log
        assert status_of(server, Host="nas:8080") == 403
        for path in "/flush_cache", "/health_generate":
            assert {status_of(server, path, **headers) for headers in BROWSERS} == {403}
            assert {status_of(server, path, **headers) for headers in PROGRAMS} == {200}


@pytest.mark.parametrize("name", ["LLAMA_API_KEY", "LLAMA_ARG_API_KEY_FILE", "CRANE_API_KEY", "CRANE_API_KEY_FILE"])
def test_another_servers_variable_sets_the_key(mini_gguf, tmp_path, name):
    (tmp_path / "keys").write_text("secret\n")
    variable = {name: str(tmp_path / "keys") if name.endswith("FILE") else "secret"}
    with Server(mini_gguf, *SMALL, "--host", "0.0.0.0", env=os.environ | variable) as server:
        assert status_of(server, "/v1/models") == 401
        assert status_of(server, "/v1/models", Host="nas:8080", **BROWSERS[0], Authorization="Bearer secret") == 200


def test_a_wide_bind_with_a_key_and_a_list_of_names(mini_gguf):
    with Server(mini_gguf, *SMALL, "--host", "0.0.0.0", "--api-key", "k", "--allowed-hosts", "box") as server:
        assert "warning" not in "".join(server.log)
        assert [status_of(server, Host=host) for host in ("box", "192.0.2.1:80", "other")] == [200, 200, 403]
