"""compose.yaml, with no container: Compose reads it, and its commands run as plain processes."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx2
import kombu
import pytest
import yaml
from kombu.exceptions import KombuError
from redis import RedisError

from relay.engine import leases
from relay.engine.doorbell import Doorbell, broker_url
from relay.store.database import Database, DatabaseDown
from tests.support.machine import RELAY, Machine
from tests.support.things import REPOSITORY, eventually
from tests.support.tls_servers import TlsServers, free_port

FILE = yaml.safe_load((REPOSITORY / "compose.yaml").read_text())
SERVICES = {
    name: s for name, s in FILE["services"].items() if s["image"] == FILE["x-relay"]["image"]
}
# Found now, since tests run with a bare PATH.
DOCKER, STANDALONE = shutil.which("docker"), shutil.which("docker-compose")
COMPOSE = [STANDALONE] if STANDALONE else [DOCKER, "compose"]


@pytest.fixture(scope="module")
def env_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compose")
    subprocess.run([REPOSITORY / "deploy/make-env.sh"], cwd=folder, check=True)
    return folder / ".env"


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    with ExitStack() as stack:
        yield TlsServers(tmp_path_factory.mktemp("tls"), stack)


def config(env_file, *files, **variables):
    flags = [f"--file={REPOSITORY / file}" for file in files]
    return subprocess.run(
        [*COMPOSE, f"--env-file={env_file}", *flags, "--profile=*", "config", "--format=json"],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
    )


def open_ports(done):
    assert done.returncode == 0, done.stderr
    return {
        (name, port["target"])
        for name, service in json.loads(done.stdout)["services"].items()
        for port in service.get("ports", ())
        if port.get("host_ip") != "127.0.0.1"
    }


def test_compose_accepts_the_files_and_only_with_passwords(env_file, tmp_path):
    if not COMPOSE[0] or subprocess.run([*COMPOSE, "version"], capture_output=True).returncode:
        pytest.skip("Docker Compose is not installed")
    plain = config(env_file, "compose.yaml")
    assert open_ports(plain) == set()
    services = json.loads(plain.stdout)["services"]
    assert [name for name in services if "build" in services[name]] == ["migrate"]
    assert all("migrate" in services[name]["depends_on"] for name in SERVICES.keys() - {"migrate"})
    overlaid = config(env_file, "compose.yaml", "compose.tls.yaml", RELAY_BIND="192.0.2.1")
    assert open_ports(overlaid) == {("postgres", 5432), ("redis", 6380)}
    lines = env_file.read_text().splitlines(keepends=True)
    for missing in lines:
        (tmp_path / "env").write_text("".join(line for line in lines if line != missing))
        assert "make-env.sh" in config(tmp_path / "env", "compose.yaml").stderr


class Service:
    """One service's command, on loopback and a free port, with the home that its volume gives."""

    def __init__(self, name, folder, variables):
        self.spec, self.log = SERVICES[name], folder / f"{name}.log"
        self.swaps = {"0.0.0.0": "127.0.0.1"}
        for port in self.spec.get("ports", ()):
            self.port = self.swaps[port.rpartition(":")[2]] = str(free_port())
        given = {key: variables.get(key, value) for key, value in self.spec["environment"].items()}
        home = "shared" if "home:/var/lib/relay" in self.spec.get("volumes", ()) else name
        self.machine = Machine(folder / name, **given, RELAY_HOME=str(folder / "homes" / home))

    def start(self, stack):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [RELAY, *self._swapped(self.spec["command"][1:])],
                env=self.machine.variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        stack.enter_context(self.process)
        stack.callback(self._kill)
        return self

    def is_healthy(self):
        assert self.process.poll() is None, self.log.read_text()
        kind, *words = self._swapped(self.spec["healthcheck"]["test"])
        argv = words if kind == "CMD" else ["sh", "-c", words[0].replace("$$", "$")]
        return subprocess.run(argv, env=self.machine.variables, capture_output=True).returncode == 0

    def _swapped(self, words):
        pattern = "|".join(map(re.escape, self.swaps))
        return [re.sub(pattern, lambda found: self.swaps[found[0]], word) for word in words]

    def _kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)


def test_the_services_run_show_and_prune_a_task_over_tls(env_file, tls, project, tmp_path):
    variables = dict(line.split("=") for line in env_file.read_text().split()) | tls.variables
    user = Machine(tmp_path / "user", **tls.variables)
    with ExitStack() as stack:
        services = {name: Service(name, tmp_path, variables) for name in SERVICES}
        assert services.pop("migrate").start(stack).process.wait() == 0
        for service in [service.start(stack) for service in services.values()]:
            eventually(service.is_healthy)
        login = tuple(variables["RELAY_FLOWER_LOGIN"].split(":"))
        url = f"http://127.0.0.1:{services['flower'].port}"
        flower = stack.enter_context(httpx2.Client(base_url=url, auth=login, timeout=30))

        def heard_since(moment):
            workers = flower.get("/workers?json=1").json()["data"]
            heard = [w["hostname"] for w in workers if max(w["heartbeats"], default=0) > moment]
            return sorted(name.partition("@")[0] for name in heard) == ["control", "runner"]

        eventually(lambda: heard_since(0))
        tls.restart_redis()
        back = time.time()
        eventually(lambda: heard_since(back))
        task = ("Fix it.", "--command", "echo new > value.txt", "--check", "grep new value.txt")
        run_id = user.json("run", *task, cwd=project)["workflow"]["run_id"]
        assert (project / "value.txt").read_text() == "new\n"

        jobs = {(f"relay.{kind}", run_id, "SUCCESS") for kind in ("attempt", "verify", "decide")}
        eventually(
            lambda: (
                jobs
                == {
                    (j["name"], j["args"], j["state"])
                    for j in flower.get("/api/tasks").json().values()
                }
            )
        )
        for path in ("/", "/tasks", "/broker", "/metrics", "/api/tasks"):
            page = flower.get(path)
            assert (page.status_code, tls.password in page.text) == (200, False)
            assert flower.get(path, auth=(login[0], "wröng")).status_code == 401
        for path in ("task/send-task/relay.attempt", "task/revoke/x", "worker/shutdown/x"):
            assert flower.post(f"/api/{path}").status_code == 403
        for service in services.values():
            assert service.is_healthy()
            arguments = Path(f"/proc/{service.process.pid}/cmdline").read_text()
            assert not any(secret in arguments for secret in (login[1], tls.password))
        services["runner"].process.terminate()
        assert services["runner"].process.wait(60) == 0

        copied = tmp_path / "homes/runner/cache/copies"
        assert list(copied.rglob("value.txt"))
        services["beat"].process.kill()
        for name in ("beat", "runner"):
            services[name].machine.variables["RELAY_KEEP_DAYS"] = "0.000000001"
            services[name].start(stack)
        for name in ("beat", "runner"):
            eventually(lambda log=services[name].log: "Pruned: " in log.read_text())
        assert not list(copied.rglob("value.txt"))
        assert user.json("verify", run_id, code=1)["errorCode"] == "pruned"


def test_flower_on_the_local_stack_needs_no_login_but_only_on_loopback(machine):
    refused = machine.relay("flower", "--host", "0.0.0.0", code=1)
    assert "RELAY_FLOWER_LOGIN" in refused.stderr
    with machine.start("flower", "--port", 0) as process, ExitStack() as stack:
        stack.callback(process.terminate)
        url = process.stdout.readline().split()[-1]
        flower = stack.enter_context(httpx2.Client(base_url=url, timeout=30))
        eventually(lambda: len(flower.get("/workers?json=1").json()["data"]) >= 2)
        assert flower.get("/", headers={"Host": "example.com"}).status_code == 403


def test_certificates_are_verified(tls):
    redis_url, database_url = tls.variables["RELAY_REDIS_URL"], tls.variables["RELAY_DATABASE_URL"]

    def ring(url):
        with closing(Doorbell(url)) as doorbell, leases.connect(redis_url) as redis:
            doorbell.ring("attempt", ["unheard"])
            return redis.delete("relay:unheard")

    def connect_as_celery(url):
        with kombu.Connection(broker_url(url)) as connection:
            connection.ensure_connection(max_retries=0)

    assert ring(redis_url) == 1
    connect_as_celery(redis_url)
    for unproven in (redis_url.partition("?")[0], redis_url.replace("127.0.0.1", "localhost")):
        assert ring(unproven) == 0
        with pytest.raises(KombuError, match="CERTIFICATE"):
            connect_as_celery(unproven)
        with pytest.raises(RedisError, match="CERTIFICATE"), leases.connect(unproven) as redis:
            redis.ping()
    for url, problem in (
        (database_url.replace("127.0.0.1", "localhost"), "does not match host name"),
        (database_url.replace("verify-full", "disable"), "no encryption"),
    ):
        with closing(Database(url)) as database, pytest.raises(DatabaseDown, match=problem):
            database.check_schema()
