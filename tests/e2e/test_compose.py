"""The compose file as Docker Compose reads it, and each service's command line run on an installed heron."""

import json
import os
import re
import shutil
import subprocess
import urllib.request

import pytest
from gpu import with_gpu
from paths import ROOT
from serving import HELLO, PATIENCE

pytestmark = pytest.mark.containers

SERVICES = {"cpu": "heron-cpu", "rocm": "heron-rocm", "cuda": "heron-cuda", "rocm-bench": "heron-bench-rocm"}
SERVERS = ["cpu", "rocm", "cuda"]
MODEL = {"MODEL_DIR": "/srv/models", "MODEL": "Qwen3-4B"}


@pytest.fixture
def compose(tmp_path):
    """Runs `docker compose config` on a copy, so that a developer's .env plays no part."""
    shutil.copy(ROOT / "compose.yaml", tmp_path)
    shutil.copytree(ROOT / "docker", tmp_path / "docker")

    def run(**variables):
        command = [ROOT / "build-compose/docker-compose", "--project-name", "heron", "config", "--format", "json"]
        environment = {"PATH": os.defpath, "HOME": str(tmp_path)} | variables
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture
def service(compose):
    def read(profile, **variables):
        result = compose(COMPOSE_PROFILES=profile, **MODEL | variables)
        assert (result.returncode, result.stderr) == (0, "")
        services = json.loads(result.stdout)["services"]
        assert list(services) == [SERVICES[profile]]
        return services[SERVICES[profile]]

    return read


def passed_on(service):
    return {name: value for name, value in service["environment"].items() if value is not None}


def port_of(process):
    log = ""
    for line in process.stderr:
        if found := re.search(r"listening on \S+:(\d+)", line):
            return found[1]
        log += line
    raise AssertionError(f"the server ended:\n{log}")


def test_with_no_profile_nothing_starts(compose):
    assert json.loads(compose(**MODEL).stdout)["services"] == {}


@pytest.mark.parametrize("name", MODEL)
@pytest.mark.parametrize("left", [{}, dict.fromkeys(MODEL, "")], ids=["unset", "empty"])
def test_a_missing_variable_says_what_to_set(compose, name, left):
    result = compose(COMPOSE_PROFILES="rocm", **left | {key: MODEL[key] for key in MODEL if key != name})
    assert result.returncode != 0 and f"set {name} to" in result.stderr


def test_an_env_file_is_enough(compose, tmp_path):
    (tmp_path / ".env").write_text("COMPOSE_PROFILES=rocm\nMODEL_DIR=~/models\nMODEL=a.gguf\nCRANE_PROF=1\n")
    service = json.loads(compose().stdout)["services"]["heron-rocm"]
    assert service["volumes"][0]["source"] == str(tmp_path / "models")
    assert "/models/a.gguf" in service["command"] and passed_on(service)["CRANE_PROF"] == "1"


@pytest.mark.parametrize("profile", SERVICES)
def test_each_service_builds_a_stage_that_exists_from_files_that_are_sent(service, profile):
    build = service(profile)["build"]
    text = (ROOT / build["dockerfile"]).read_text()
    assert re.search(rf"^FROM \S+ AS {build['target']}$", text, re.M)
    assert set(build.get("args", [])) <= set(re.findall(r"^ARG (\w+)", text, re.M))
    sent = re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    for path in " ".join(re.findall(r"^COPY (?!--from|\. )(.*) \S+$", text, re.M)).split() + sent:
        assert (ROOT / path).exists() and any((ROOT / path).is_relative_to(ROOT / entry) for entry in sent)


@pytest.mark.parametrize("profile", SERVERS)
def test_servers_are_unprivileged_and_kept_running(service, profile):
    server = service(profile)
    [volume] = server["volumes"]
    assert (volume["source"], volume["target"], volume["read_only"]) == ("/srv/models", "/models", True)
    assert (server["user"], server["restart"]) == ("10001:10001", "unless-stopped")
    assert "label=disable" in server["security_opt"]
    assert ("devices" in server, "deploy" in server) == (profile == "rocm", profile == "cuda")


@pytest.mark.parametrize(
    ("variables", "port"),
    [
        ({}, 8080),
        ({"CRANE_PORT": "81"}, 81),
        ({"HERON_PORT": "82"}, 82),
        ({"CRANE_PORT": "81", "HERON_PORT": "82"}, 82),
    ],
)
def test_the_port_moves(service, variables, port):
    assert [(int(entry["published"]), entry["target"]) for entry in service("cpu", **variables)["ports"]] == [
        (port, 8080)
    ]


@pytest.mark.parametrize("profile", SERVERS)
def test_the_port_is_on_loopback_unless_an_address_is_named(service, profile):
    settings = [{}, {"HERON_PORT": "82"}, {"HERON_HOST": "0.0.0.0"}, {"HERON_HOST": "[::]"}]
    addresses = [service(profile, **variables)["ports"][0]["host_ip"] for variables in settings]
    assert addresses == ["127.0.0.1", "127.0.0.1", "0.0.0.0", "::"]


@pytest.mark.parametrize("profile", ["rocm", "rocm-bench"])
def test_rocm_services_reach_the_gpu(service, profile):
    plain = service(profile, HSA_OVERRIDE_GFX_VERSION="11.0.0")
    assert set(re.findall(r"/dev/\w+", json.dumps(plain["devices"]))) == {"/dev/kfd", "/dev/dri"}
    assert set(plain["security_opt"]) == {"seccomp=unconfined", "apparmor=unconfined", "label=disable"}
    assert passed_on(plain) == {"HSA_ENABLE_SDMA": "0", "XDG_CACHE_HOME": "/tmp"}
    assert plain["group_add"] == ["105", "39"]
    assert service(profile, RENDER_GID="992", VIDEO_GID="44")["group_add"] == ["992", "44"]
    assert service(profile, COMPOSE_FILE="compose.yaml:docker/podman.yaml")["group_add"] == ["keep-groups"]


@pytest.mark.parametrize("profile", SERVICES)
def test_switches_pass_through_under_both_prefixes(service, profile):
    switches = {
        f"{prefix}_{name}": "1" for prefix in ["HERON", "CRANE"] for name in ["PROF", "TOPK_HOST", "GDN_PORTABLE"]
    } | {"HERON_GPU_GRAPHS": "0", "HERON_GPU_VARIANTS": "plain"}
    assert passed_on(service(profile, **switches)).items() >= switches.items()


@pytest.mark.parametrize(("profile", "card"), [("cpu", None), ("rocm", "gfx1201"), ("cuda", "sm_90")])
def test_a_servers_command_line_and_health_check_work(service, installed, mini_gguf, tmp_path, profile, card):
    (tmp_path / "it's a model.gguf").symlink_to(mini_gguf)
    server = service(profile, MODEL="it's a model.gguf", EXTRA_ARGS="-c 512 --alias *", HERON_API_KEY="key")
    words = [word.replace("$$", "$") for word in server["entrypoint"]] + server["command"]
    assert words[words.index("--host") + 1] == "[::]"
    # Without a container, the mount and the port are elsewhere, and only loopback is needed.
    outside = {"[::]": "localhost", "8080": "0"}
    command = [outside.get(word, word).replace("/models/", f"{tmp_path}/") for word in words]
    environment = (with_gpu(card) if card else installed) | passed_on(server) | {"PATH": f"{installed['PREFIX']}/bin"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = port_of(process)
            body = json.dumps(HELLO | {"max_tokens": 1}).encode()
            request = urllib.request.Request(f"http://localhost:{port}/v1/chat/completions", body, {"x-api-key": "key"})
            reply = json.load(
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, None, PATIENCE)
            )
            check = [word.replace("8080", port) for word in server["healthcheck"]["test"][1:]]
            assert subprocess.run(check, capture_output=True).returncode == 0
        finally:
            process.terminate()
            process.communicate()
    assert (reply["model"], reply["choices"][0]["message"]["content"]) == ("*", "Hello")
    assert subprocess.run(check, capture_output=True).returncode != 0


def test_the_bench_image_runs_both_benchmarks(service, installed):
    assert not service("rocm-bench").get("command") and not service("rocm-bench").get("entrypoint")
    environment = installed | {"PATH": f"{installed['PREFIX']}/libexec/heron"}
    command = json.loads(re.search("^CMD (.*)", (ROOT / "docker/rocm/Dockerfile").read_text(), re.M)[1])
    report = subprocess.check_output(command, env=environment, text=True)
    assert "GDN recurrence  BH=16 S=512 K=128 V=128" in report and "N=248320 K=40" in report
