"""Prints the name of each thing that works here, of those that ordinary test suites do."""

import asyncio
import multiprocessing
import os
import pty
import socket
import subprocess
import tempfile
from pathlib import Path


def threads_wake_the_event_loop():
    asyncio.run(asyncio.wait_for(asyncio.to_thread(subprocess.call, "true"), 30))


def processes_share_a_lock():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(abs, [-1]) == [1]


def a_loopback_server_answers():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()


def a_unix_socket_connects():
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(f"{folder}/s", family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX) as client,
    ):
        client.connect(f"{folder}/s")


def a_terminal_opens():
    for descriptor in pty.openpty():
        os.close(descriptor)


def folders_are_writable():
    for folder in (Path.home(), "/var/tmp", "/dev/shm", ".codex", ".claude", ".git"):
        tempfile.NamedTemporaryFile(dir=folder).close()


def no_model_server_is_named():
    assert not [n for n in os.environ if n.startswith(("ANTHROPIC_", "OPENAI_", "RELAY_GATEWAY"))]


if __name__ == "__main__":
    for ability in (
        *(threads_wake_the_event_loop, processes_share_a_lock, a_loopback_server_answers),
        *(a_unix_socket_connects, a_terminal_opens, folders_are_writable, no_model_server_is_named),
    ):
        ability()
        print(ability.__name__)
