"""Real Postgres and Redis on private sockets, with nothing that supervises them."""

import signal
import subprocess
from contextlib import suppress

import psycopg
from redis import RedisError

from relay.base.files import remove
from relay.base.home import Home
from relay.engine import leases
from relay.ops.stack import servers
from relay.ops.stack.layout import Layout
from tests.support.things import eventually

MAKERS = {"postgres": servers.postgres, "redis": servers.redis}


class Servers:
    def __init__(self, folder, *, fsync=True):
        self.options = {"postgres": [] if fsync else ["-c", "fsync=off"], "redis": []}
        self.layout, self.processes, self.urls = Layout(Home(folder)), {}, {}

    def __enter__(self):
        self.sockets = self.layout.socket_folder()
        for name in MAKERS:
            self.start(name)
        return self

    def __exit__(self, *_):
        for name in MAKERS:
            self.stop(name, signal.SIGINT)
        remove(self.sockets)

    @property
    def variables(self):
        return {"RELAY_DATABASE_URL": self.urls["postgres"], "RELAY_REDIS_URL": self.urls["redis"]}

    def start(self, name):
        server = MAKERS[name](self.layout, self.sockets, wheels_only=False)
        argv = [*server.argv, *self.options[name]]
        with self.layout.open_log(name) as log:
            self.processes[name] = subprocess.Popen(argv, cwd="/", stdout=log, stderr=log)
        self.urls[name] = server.url
        eventually(lambda: self.answers(name))

    def stop(self, name, number):
        self.processes[name].send_signal(number)
        self.processes[name].wait()

    def answers(self, name):
        connect = psycopg.connect if name == "postgres" else leases.connect
        with suppress(psycopg.OperationalError, RedisError), connect(self.urls[name]) as connection:
            return name == "postgres" or connection.ping()
