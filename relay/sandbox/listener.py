"""Runs first in a sandbox: opens loopback ports, sends them to the runner, execs the program."""

import os
import signal
import socket
import sys

if __name__ == "__main__":
    descriptor, ports, *argv = sys.argv[1:]
    listeners = [socket.create_server(("127.0.0.1", int(port))) for port in ports.split(",")]
    with socket.socket(fileno=int(descriptor)) as channel:
        socket.send_fds(channel, [b"."], [listener.fileno() for listener in listeners])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on
    os.execvp(argv[0], argv)
