"""Runs a `relay` command in a fork of a process that has done its imports, which saves a second."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from relay.cli.main import COMMANDS, main

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    [
        *(f"relay.cli.{module}" for module, _ in COMMANDS.values() if module != "serve"),
        *("kombu.transport.redis", "sqlalchemy.dialects.postgresql.psycopg", "psycopg", __name__),
    ]
)


def run(argv, cwd, variables, stdin, seconds):
    """Returns the exit code, and what it wrote to stdout and stderr."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_text(stdin)
        process = SERVER.Process(target=_become_relay, args=(argv, cwd, variables, streams))
        process.start()
        try:
            process.join(seconds)
        finally:
            process.kill()
            process.join()
        return process.exitcode, streams[1].read_text(), streams[2].read_text()


def _become_relay(argv, cwd, variables, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in variables.items()})
    for number, file in enumerate(streams):
        os.dup2(os.open(file, os.O_RDWR | os.O_CREAT | os.O_APPEND), number)
    sys.argv, sys.stdin = argv, os.fdopen(0)
    main()
