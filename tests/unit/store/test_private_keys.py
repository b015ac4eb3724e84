import json
from urllib.parse import quote

import pytest

from relay.store.redaction import REDACTED, Redactor, hide_keys, holds_key
from tests.support.private_keys import BEGIN, END, body, leaked, pem

ENCRYPTED = ["Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC,0123456789ABCDEF0123456789ABCDEF", ""]


def each_line(form):
    return lambda lines: "".join(form.format(line, n=n) for n, line in enumerate(lines, start=5))


SPELLINGS = {
    "plain": each_line("{}\n"),
    "crlf": each_line("{}\r\n"),
    "indented": each_line("      {}\n"),
    "commented": each_line("// {}\n"),
    "removed in a diff": each_line("-{}\n"),
    "numbered": each_line("{n:6}\t{}\n"),
    "grep": each_line("keys/id.pem:{n}:{}\n"),
    "a log": each_line("2026-01-02T03:04:{n:02}.000Z INFO {}\n"),
    "pytest": each_line("E       {}\n"),
    "python": each_line('    b"{}\\n"\n'),
    "java": each_line('    "{}\\n" +\n'),
    "appended": each_line('key.append("{}");\n'),
    "c macro": each_line('"{}\\r\\n" \\\n'),
    "list": json.dumps,
    "json": lambda lines: json.dumps({"private_key_pem": "\n".join(lines)}),
    "json in json": lambda lines: json.dumps(json.dumps("\n".join(lines))),
    "php's json": lambda lines: json.dumps("\n".join(lines)).replace("/", "\\/"),
    "xml": "&#10;".join,
    "spaces": " ".join,
    "no breaks": "".join,
    "encrypted": lambda lines: "\n".join([lines[0], *ENCRYPTED, *lines[1:]]),
    "a form": lambda lines: quote("\n".join(lines), safe=" ="),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_key_is_hidden_in_each_spelling_and_the_code_around_it_stays(spell):
    for seed, width in enumerate([64, 70, 76] * 8):
        lines = body(seed, 300 + seed * 7, width)
        text = f"before()\n{spell([BEGIN, *lines, END])}\nafter()\n"
        shown = Redactor().text(text)
        assert leaked([line for line in lines if len(line) > 2], shown) == []
        assert shown.count("\n") == text.count("\n")
        assert all(word in shown for word in ("before()", BEGIN, END, "after()"))
        assert Redactor().text(shown) == shown
        assert holds_key(text)


SURROUNDINGS = {
    "a script": each_line("echo {} >> key.pem\n"),
    "coloured": each_line("\x1b[31m{}\x1b[0m\n"),
    "a log in json": each_line('{{"msg": "{}", "logger": "app"}}\n'),
    "among other output": each_line("{}\n" + "other output\n" * 9),
    "html": lambda lines: "\n".join(lines).replace("+", "&#43;").replace("/", "&#x2F;"),
    "syslog": "#012".join,
}


@pytest.mark.parametrize("spell", SURROUNDINGS.values(), ids=SURROUNDINGS)
@pytest.mark.parametrize("width", [40, 64])
def test_between_both_labels_a_key_is_hidden_whatever_surrounds_its_lines(spell, width):
    lines = body(size=1218, width=width)
    text = spell([BEGIN, *lines, END])
    assert leaked(lines, Redactor().text(text)) == []
    assert leaked(lines, "\n".join(hide_keys(text.split("\n")))) == []
    assert holds_key(text)


@pytest.mark.parametrize(
    ("size", "width", "spell"),
    [
        (1218, 64, lambda line: line.replace("+", "-").replace("/", "_")),
        (1218, 64, lambda line: line.replace("+", "%2b").replace("/", "%2f")),
        (1218, 9, str),
        (30_000, 20, str),
    ],
)
def test_a_block_of_nothing_but_data_is_hidden_whole(size, width, spell):
    lines = list(map(spell, body(size=size, width=width)))
    shown = Redactor().text("\n".join([BEGIN, *lines, END]))
    assert [line.lstrip("+-") for line in shown.split("\n")[1:-1]] == [REDACTED] * len(lines)


@pytest.mark.parametrize("part", [slice(5), slice(-4, None), slice(-2, None), slice(4, 9)])
@pytest.mark.parametrize("spelling", ["plain", "indented", "java", "json"])
def test_a_key_that_is_cut_off_is_hidden(part, spelling):
    lines = body()
    shown = Redactor().text(SPELLINGS[spelling]([BEGIN, *lines, END][part]) + "\nreturn\nEOF\n")
    assert leaked(lines, shown) == []
    assert shown.endswith("\nreturn\nEOF\n")


@pytest.mark.parametrize(
    "code",
    [
        f'HEADER = "{BEGIN}"\nimport os\nos.system("id")\n',
        f'HEADER = "{BEGIN}"\nFOOTER = "{END}"\n',
        f'HEADER="{BEGIN}"\nFOOTER="{END}"\n',
        f"# {BEGIN}\nreboot\n# {END}\n",
        f"# {BEGIN}\nparsePKCS8PrivateKeyFromPem\n# {END}\n",
        f'strip("{BEGIN}")\nx509.ParsePKCS8PrivateKey(block)\nstrip("{END}")\n',
        f'HEADER = "{BEGIN}"\nSHA = "{"0123abcd" * 8}"\n',
        f'HEADER = "{BEGIN}"\nload("src/test/resources/Keys/private")\nFOOTER = "{END}"\n',
        f"{BEGIN}\n...\n{END}\n",
        "\n".join(["-----BEGIN CERTIFICATE-----", *body(), "-----END CERTIFICATE-----"]),
        "\n".join([*body()[5:], "-----END PUBLIC KEY-----"]),
        "\n".join(body(width=76)),
        "\n".join(["0123abcd" * 8] * 3),
    ],
)
def test_code_and_data_that_are_no_key_stay(code):
    assert Redactor().text(code) == code
    assert not holds_key(code)


def test_code_between_the_lines_of_a_key_stays():
    first, second = body()[:2]
    text = f'{BEGIN}\n{first}\nos.system("id")\nreboot\n{second}\n{END}'
    assert Redactor().text(text) == text.replace(first, REDACTED).replace(second, REDACTED)


def test_the_labels_of_a_known_key_are_no_secret():
    code = f'HEADER = "{BEGIN}"'
    assert Redactor([pem(body())]).text(code) == code


def test_a_key_is_hidden_across_texts_that_are_lines():
    texts = ["one\ntwo", BEGIN, *body()[:2], END, f'"{BEGIN}"', "three"]
    assert hide_keys(texts) == [*texts[:2], REDACTED, REDACTED, *texts[4:]]


@pytest.mark.parametrize(
    "unit", [f"{BEGIN}\n", f"{END} a ", f"{BEGIN} {'a ' * 300}", f"{body()[0]}\n", "Ab1", "\\"]
)
def test_no_text_makes_the_search_run_away(unit):
    """Quadratic work on this much would meet the suite's timeout."""
    assert Redactor().text(f"end {END} " + unit * (500_000 // len(unit))).startswith("end ")


@pytest.mark.parametrize(
    ("code", "hidden"),
    [
        ('API_KEY=os.environ.get("A")', ""),
        ("connect(TOKEN=settings.token, a=1)", ""),
        ('send("password="+steal(document.cookie)+"&a")', ""),
        ('f"postgres://app:{password}@db"', ""),
        ("TOKEN=`cat</etc/passwd`", ""),
        ("TOKEN=x;reboot;true", ""),
        ("TOKEN=aB3dE6gH9j;reboot", "aB3dE6gH9j"),
        ("DB_PASSWORD=P%82t;Ov9n%RIuo", "P%82t;Ov9n%RIuo"),
        ("DB_PASSWORD=aB3dE6gH9j<wq93uX", "aB3dE6gH9j<wq93uX"),
        ("DB_PASSWORD=xy(3#Emr9K", "xy(3#Emr9K"),
        ('password = "(*3qEmr9K3"', "(*3qEmr9K3"),
        ('password: "{{vault_password}}"', ""),
        ('password = "aB3(dE6;gH9j"', "aB3(dE6;gH9j"),
    ],
)
def test_in_code_only_the_value_of_a_credential_is_hidden(code, hidden):
    assert "".join(code[h.start : h.end] for h in Redactor().find(code, code=True)) == hidden
