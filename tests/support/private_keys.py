"""Text in the shape of private keys, made of random bytes."""

import base64
import random
import textwrap

BEGIN, END = "-----BEGIN RSA PRIVATE KEY-----", "-----END RSA PRIVATE KEY-----"


def body(seed=0, size=1192, width=64):
    return textwrap.wrap(base64.b64encode(random.Random(seed).randbytes(size)).decode(), width)


def pem(lines):
    return "\n".join([BEGIN, *lines, END, ""])


def leaked(lines, text):
    """The lines of which the text holds eight characters in a row, or all."""
    return [
        line
        for line in lines
        if any(line[at : at + 8] in text for at in range(max(1, len(line) - 7)))
    ]
