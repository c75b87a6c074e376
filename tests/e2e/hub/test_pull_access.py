"""Tokens, proxies, certificates, and a hub that cannot be reached."""

import socket
import ssl
import subprocess

import pytest

from .mock_hub import REPO, Hub, Proxy, Server, drop_after
from .user import GGUF, WEIGHTS

TOKEN = "hf_made_up_for_tests"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """Self-signed for 127.0.0.1, with its key in the same file."""
    path = tmp_path_factory.mktemp("tls") / "loopback.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=loopback -keyout -"
    path.write_bytes(subprocess.check_output([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"]))
    return path


@pytest.fixture
def secure_hub(certificate, user):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with Hub(tls) as server:
        server.files = {GGUF: WEIGHTS}
        user.environment["HF_ENDPOINT"] = server.url
        yield server


def authorizations(server):
    return {request.headers["Authorization"] for request in server.requests}


def test_token_goes_to_the_hub_alone(hub, user):
    hub.token = TOKEN
    hub.faults[GGUF] = [drop_after(1000)]
    result = user.run("pull", REPO, HF_TOKEN=TOKEN)
    assert result.returncode == 0
    assert authorizations(hub) == {f"Bearer {TOKEN}"}
    assert authorizations(hub.storage) == {None}
    assert TOKEN not in result.stdout + result.stderr


def test_llama_cpps_flags_give_the_token_and_the_file(hub, user):
    hub.token = TOKEN
    hub.files["other-Q8_0.gguf"] = b"no model"
    (user.home / REPO).mkdir(parents=True)  # -hf never means a folder
    assert "other-Q8_0.gguf" in user.refusal("run", "-hf", f"{REPO}:Q4_K_M", "-hff", "other-Q8_0.gguf", "-hft", TOKEN)
    assert [path.read_bytes() for path in user.cache.rglob("*.gguf")] == [b"no model"]


def test_mirror_that_redirects_keeps_the_token(hub, user):
    with Server(lambda handler: handler.reply(308, headers={"Location": hub.url + handler.path})) as mirror:
        assert user.pull(HF_ENDPOINT=mirror.url + "/", HF_TOKEN=TOKEN).read_bytes() == WEIGHTS
    assert (authorizations(mirror), authorizations(hub)) == ({f"Bearer {TOKEN}"}, {None})


@pytest.mark.parametrize(
    ("path", "variables"),
    [
        (".cache/huggingface/token", {"HF_TOKEN": ""}),
        ("elsewhere/token", {"HF_HOME": "~/elsewhere"}),
        ("secret", {"HF_TOKEN_PATH": "secret"}),
    ],
)
def test_token_file(hub, user, path, variables):
    hub.token = TOKEN
    (user.home / path).parent.mkdir(parents=True, exist_ok=True)
    (user.home / path).write_text(f"{TOKEN}\r\n")
    assert "with the account of your token" in user.refusal(**variables | {"HF_TOKEN": "hf_the_variable_wins"})
    assert user.pull(**variables).read_bytes() == WEIGHTS


def test_the_older_variable_for_the_token(hub, user):
    hub.token = TOKEN
    assert "with the account of your token" in user.refusal(HUGGING_FACE_HUB_TOKEN=TOKEN, HF_TOKEN="hf_this_wins")
    assert user.pull(HUGGING_FACE_HUB_TOKEN=TOKEN).read_bytes() == WEIGHTS


def test_the_saved_login_can_be_kept_back(hub, user):
    (user.home / "token").write_text(TOKEN)
    user.pull(HF_TOKEN_PATH="token", HF_HUB_DISABLE_IMPLICIT_TOKEN=1)
    assert authorizations(hub) == {None}


def test_token_cannot_add_a_header(hub, user):
    message = user.refusal(HF_TOKEN=f"{TOKEN}\r\nX-Added: 1")
    assert "token holds white space" in message
    assert TOKEN not in message
    assert not hub.requests


def test_gated_repository(hub, user):
    hub.token = TOKEN
    assert f"gated: ask for access at https://huggingface.co/{REPO}, then set HF_TOKEN" in user.refusal()


def test_missing_repository(user):
    assert "owner/typo: no such repository on the hub" in user.refusal("pull", "owner/typo")
    assert not list(user.home.iterdir())


def test_expired_token(user):
    with Server(lambda handler: handler.reply(401)) as strict:
        assert "refused the token" in user.refusal(HF_ENDPOINT=strict.url, HF_TOKEN=TOKEN)


def test_expired_login_does_not_block_a_public_repository(hub, user):
    (user.home / "token").write_text("\ufeff" + TOKEN)
    hub.expired_token = TOKEN
    result = user.run("pull", REPO, HF_TOKEN_PATH="token")
    assert result.returncode == 0 and "going on without it" in result.stderr
    assert [request.headers["Authorization"] for request in hub.requests] == [f"Bearer {TOKEN}", None, None, None]
    hub.token, hub.commit = "hf_another", "b" * 40
    assert "refused the token" in user.refusal(HF_TOKEN_PATH="token", HF_HUB_CACHE="empty")


def test_a_login_that_expires_during_a_download(hub, user):
    def expire(*reply):
        hub.expired_token = TOKEN
        drop_after(1000)(*reply)

    hub.faults[GGUF] = [expire]
    assert user.pull(HF_TOKEN=TOKEN).read_bytes() == WEIGHTS
    assert hub.downloads == [(GGUF, 0), (GGUF, 1000)]


def test_model_endpoint_comes_first_and_never_sees_the_saved_login(hub, user):
    (user.home / "token").write_text(TOKEN)
    with Hub() as other:
        other.files = {GGUF: b"other"}
        assert user.pull(MODEL_ENDPOINT=other.url + "/", HF_TOKEN_PATH="token").read_bytes() == b"other"
        assert (authorizations(other), hub.requests) == ({None}, [])
        other.token = "its_own"
        user.pull(MODEL_ENDPOINT=other.url, HF_TOKEN="its_own", HF_HUB_CACHE="empty")
    hub.token = TOKEN
    assert user.pull(MODEL_ENDPOINT=hub.url + "/", HF_TOKEN_PATH="token").read_bytes() == WEIGHTS


def test_unreachable_hub(user):
    with socket.socket() as deaf:  # bound but not listening, so connections are refused
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        message = user.refusal(HF_ENDPOINT=f"http://name:password@{host}")
        assert f"cannot reach {host}" in message
        assert "password" not in message
        path = user.pull()
        result = user.run("pull", REPO, HF_ENDPOINT=f"http://{host}")
    assert (result.returncode, result.stdout) == (0, f"{path}\n")
    assert "using the cached copy" in result.stderr


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxy(hub, user, variable):
    with Proxy(hub, hub.storage) as proxy:
        assert user.pull(**{variable: proxy.url}).read_bytes() == WEIGHTS
        forwarded = len(proxy.requests)
        assert forwarded == len(hub.requests) + len(hub.storage.requests)
        user.pull(**{variable: proxy.url}, no_proxy="127.0.0.1")
        assert len(proxy.requests) == forwarded


@pytest.mark.parametrize("variable", ["https_proxy", "HTTPS_PROXY"])
def test_tunnel_hides_the_token_from_the_proxy(secure_hub, certificate, user, variable):
    secure_hub.token = TOKEN
    secure_hub.files = {
        "config.json": b'{"model_type": "llama"}',
        "tokenizer.json": b"[]",
        "model.safetensors": WEIGHTS,
    }
    with Proxy(secure_hub, secure_hub.storage) as proxy:
        folder = user.pull(**{variable: proxy.url}, SSL_CERT_FILE=certificate, HF_TOKEN=TOKEN)
    assert (folder / "model.safetensors").read_bytes() == WEIGHTS
    assert {request.method for request in proxy.requests} == {"CONNECT"}
    assert authorizations(proxy) == {None}


def test_proxy_that_refuses(secure_hub, user):
    with Proxy() as proxy:
        assert "403" in user.refusal(https_proxy=proxy.url)
    assert len(proxy.requests) == 1


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
def test_certificates(secure_hub, certificate, user, variable):
    assert "certificate" in user.refusal()
    assert not secure_hub.requests
    assert user.pull(**{variable: certificate}).read_bytes() == WEIGHTS


def test_only_downloads_need_libcurl(user):
    for flavour in ("", "-gnutls", "-nss"):
        (user.home / f"libcurl{flavour}.so.4").write_text("not a library")
    assert "downloads need libcurl" in user.refusal(LD_LIBRARY_PATH=user.home)
    assert user.pull() == user.pull(LD_LIBRARY_PATH=user.home)
