"""Reads a number of bytes as people type it."""

import re
from typing import Annotated

from pydantic import BeforeValidator

from relay.base import limits

TYPED = re.compile(r"(\d{1,18}(?:\.\d{1,9})?)\s*(?:([KMGT])I?)?B?")
POWERS = {None: 0, "K": 1, "M": 2, "G": 3, "T": 4}
LARGEST = limits.KIB**5


def _parse(typed: object) -> int:
    """Every unit is a power of 1,024, as for Docker. A number alone counts bytes."""
    if match := TYPED.fullmatch(str(typed).strip().upper()):
        size = int(float(match[1]) * limits.KIB ** POWERS[match[2]])
        if limits.MIB <= size <= LARGEST:
            return size
    raise ValueError(f'{typed!r} must be a size from 1 MiB to 1024 TiB, such as "4G" or "512 MiB"')


Size = Annotated[int, BeforeValidator(_parse)]
