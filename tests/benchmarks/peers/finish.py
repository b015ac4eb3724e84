"""How a last step tells the benchmark that its workflow is done."""

import os
import socket


def cross():
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(b".", ("127.0.0.1", int(os.environ["FINISH_PORT"])))
