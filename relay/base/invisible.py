"""The characters that make code read differently from how it runs, and how to show them."""

import re

# Controls, formats, unusual spaces, what Unicode lets a font ignore, and undecodable bytes.
CHARACTERS = (
    "\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\xa0\xad\u034f\u0600-\u0605\u061c\u06dd\u070f\u0890\u0891\u08e2"
    "\u115f\u1160\u1680\u17b4\u17b5\u180b-\u180f\u2000-\u200f\u2028-\u202f\u205f-\u206f\u2800\u3164"
    "\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U000110bd\U000110cd\U00013430-\U0001343f"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
EMOJI_STYLE = "(?<=[\u2190-\u2bff\U0001f000-\U0001faff])\ufe0f"
INVISIBLE = re.compile(f"(?!{EMOJI_STYLE})[{CHARACTERS}]+")
LONE_RETURN = re.compile("\r(?!\n)")
IN_A_LINE = re.compile(f"{INVISIBLE.pattern}|[\r\n]")
CONTROL_CODES = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
ORDINARY = bytes([*b"\t\n\r", *range(0x20, 0x7F)])


def is_ordinary(text: str) -> bool:
    """A quick test that spares most code the search for INVISIBLE."""
    return text.isascii() and not text.encode().translate(None, ORDINARY)


def spelled(characters: str) -> str:
    """As escapes. A byte that `surrogateescape` kept is `\\xNN`."""
    return "".join(map(_escape, characters))


def shown(line: str) -> str:
    """One line of code, or a file's name, with all that is invisible spelled out."""
    return IN_A_LINE.sub(lambda found: spelled(found[0]), line)


def visible(text: str) -> str:
    """Spell out each character that would steer a terminal or reorder a line."""
    return CONTROL_CODES.sub(lambda found: ascii(found[0])[1:-1], text)


def _escape(character: str) -> str:
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code - 0xDC00:02x}"
    return f"\\u{code:04x}" if code == 0x20 or 0x80 <= code <= 0xFF else ascii(character)[1:-1]
