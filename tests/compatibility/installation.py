"""What an earlier release left behind, loaded into empty servers and used by today's `relay`.

Stored hashes cover paths, so the files cannot move. Commands run in a mount namespace in which a
temporary folder appears at the original path. This file is also the program that runs them there.
"""

import json
import re
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg

from tests.support import forks, github
from tests.support.machine import PATIENCE, Machine, with_model
from tests.support.model_server import (
    ModelServer,
    claims,
    decides,
    responses_events,
    reviews,
    runs,
)
from tests.support.servers import Servers
from tests.support.things import REPOSITORY

ROOT = Path("/srv/relay-fixture")
MOUNT = f'mount -t tmpfs none /srv && mkdir {ROOT} && mount --bind "$0" {ROOT} && exec "$@"'


class Model(ModelServer):
    """Answers by the kind of request, since open jobs are taken up in any order."""

    def next_step(self, request):
        self.requests.append(request)
        body = request["body"]
        fields = body["text"]["format"]["schema"]["properties"]
        if "decision" in fields:
            return decides("COMPLETE")
        if "verdict" in fields:
            return reviews()
        command = "echo rest >> agent.txt"
        return claims() if command in json.dumps(body["input"]) else runs(command)

    def look_up(self, response_id):
        """An unknown id is that of a review which the provider accepted before the upgrade."""
        earlier = responses_events(reviews(), "earlier-model")[-1]["response"] | {"id": response_id}
        return super().look_up(response_id) or json.dumps(earlier)


class Installation(Machine):
    """`files` is where the test sees what the commands see at ROOT."""

    def __init__(self, release, folder, stack):
        self.release, self.files = release, folder / "files"
        self.facts = json.loads((release / "facts.json").read_text())
        servers = stack.enter_context(Servers(folder / "servers", fsync=False))
        self.database_url = servers.urls["postgres"]
        self.model = stack.enter_context(Model())
        self.hub = stack.enter_context(closing(github.GitHub(self.files / "origin")))
        variables = servers.variables | with_model(self.model) | github.VARIABLES
        super().__init__(
            self.files,
            "home",
            **variables,
            HOME=str(ROOT / "user"),
            RELAY_HOME=str(ROOT / "home"),
            RELAY_KEEP_DAYS="0",  # or the data would be pruned once it is a month old
            RELAY_WATCH_PORT="0",
        )
        self.prefix = ["unshare", "-Urm", "sh", "-c", MOUNT, str(self.files)]
        self._commands = stack.enter_context(
            subprocess.Popen(
                [*self.prefix, sys.executable, "-m", "tests.compatibility.installation"],
                cwd=REPOSITORY,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        unpack = ["tar", "--no-same-owner", "-xzf", release / "files.tar.gz"]
        subprocess.run(unpack, cwd=self.files, check=True)
        self.sql(self.read("dump.sql"))

    def read(self, name):
        """One of the release's files, with the addresses of this test's stand-in servers."""
        text = (self.release / name).read_text()
        urls = {self.facts["model"]: self.model.url, self.facts["github"]: self.hub.url}
        return re.sub("|".join(map(re.escape, urls)), lambda found: urls[found[0]], text)

    def recorded(self, name):
        return [json.loads(line) for line in self.read(name).splitlines()]

    def sql(self, statements):
        with psycopg.connect(self.database_url) as connection:
            return connection.execute(statements).rowcount

    def relay(self, *args, code=0):
        """Run a command in the project."""
        argv = list(map(str, (self.program, *args)))
        request = [argv, str(ROOT / "project"), self.variables, "", PATIENCE]
        print(json.dumps(request), file=self._commands.stdin, flush=True)
        ended, stdout, stderr = json.loads(self._commands.stdout.readline())
        assert ended == code, f"{args}\n{stdout}\n{stderr}\n{self.logs()}"
        return subprocess.CompletedProcess(args, code, stdout, stderr)

    def python(self, program, *args):
        argv = [*self.prefix, sys.executable, "-c", program, *map(str, args)]
        return subprocess.check_output(argv, cwd=self.files, env=self.variables, text=True)

    @contextmanager
    def watch(self):
        """Yields the port of `relay watch serve`."""
        with self.start("watch", "serve", "--port", "0", "--json") as process:
            try:
                yield json.loads(process.stdout.readline())["address"]["port"]
            finally:
                process.terminate()
                process.communicate()


@contextmanager
def upgraded(release, folder, first_sql="SELECT"):
    with ExitStack() as stack:
        installation = Installation(release, folder, stack)
        stack.callback(installation.relay, "down")
        installation.sql(first_sql)
        installation.relay("runtime", "init")
        yield installation


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(forks.run(*json.loads(line))), flush=True)
