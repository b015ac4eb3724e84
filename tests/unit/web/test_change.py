"""A change's files, counts, lines and remarks, compared with what Git says of the same trees."""

import os
import random
import subprocess
import sys
import unicodedata

import pytest

from relay.base import invisible, limits
from relay.store.redaction import Redactor
from relay_web.watch.change import index, text
from relay_web.watch.change.parts import Reading
from relay_web.watch.code_lines import as_text
from tests.support.private_keys import BEGIN, body, leaked, pem
from tests.support.things import PATH

FILE, EXECUTABLE, LINK, SUBMODULE = "100644", "100755", "120000", "160000"
NAMES = [
    *("a.txt", "été.png", 'say "hi"', "two words", " edge ", "a b/c", "x b/y", "tab\tname"),
    *("line\nbreak", "back\\slash", os.fsdecode(b"latin\xe9"), "diff --git a", "日本語", "-dash"),
]
LINES = [
    *("plain", "", "++ b/other", "-- a/other", "diff --git a/x b/x", "@@ -1 +1 @@ heading"),
    *("\\ No newline at end of file", "GIT binary patch", "rename to z", "é", "+", "-"),
]


class Trees:
    def __init__(self, folder):
        self.folder = folder
        self.git("init", "-q", "--bare")

    def git(self, *args, stdin=None):
        options = {"cwd": self.folder, "env": {"PATH": PATH, "GIT_CONFIG_NOSYSTEM": "1"}}
        return subprocess.check_output(["git", *args], input=stdin, **options)

    def compare(self, old, new):
        """Each is a mapping from a name to its content, or to a mode and its content."""
        commits = b"".join(self._commit(*each) for each in (("old", old), ("new", new)))
        self.git("fast-import", "--quiet", "--force", stdin=commits)
        self.patch = self.git("diff-tree", "-p", "-M", "--binary", "--full-index", "old", "new")
        self.change = index.of(self.patch, "artifact://W-t/0", Redactor(["hunter2hunter2"]))
        return self.change

    def numstat(self):
        fields = iter(
            self.git("diff-tree", "-r", "-M", "--numstat", "-z", "old", "new").split(b"\0")
        )
        for row in filter(None, fields):
            added, removed, path = row.split(b"\t", 2)
            names = (None, path) if path else (next(fields), next(fields))
            counts = (0, 0) if added == b"-" else (int(added), int(removed))
            yield *(name and name.decode(errors="backslashreplace") for name in names), counts

    def lines(self, file):
        redactor = Redactor(["hunter2hunter2"])
        readings = (Reading(part, self.patch[part.window], redactor) for part in file.parts)
        return [line for reading in readings for line in reading.lines()]

    def shown(self):
        return "\n".join(as_text(n.pieces) for file in self.change.files for n in self.lines(file))

    def text(self, limit=limits.SERVED_ARTIFACT):
        return text.render(self.change, self.patch, limit, Redactor(["hunter2hunter2"]))[0]

    def remarks(self):
        return {f.path: [remark.text for remark in f.remarks] for f in self.change.remarked}

    @staticmethod
    def _commit(branch, files):
        stream = b"commit refs/heads/%s\ncommitter T <t@t> 0 +0000\ndata 0\n" % branch.encode()
        for name, entry in files.items():
            mode, data = entry if isinstance(entry, tuple) else (FILE, entry)
            path, data = "".join(f"\\{byte:03o}" for byte in os.fsencode(name)), os.fsencode(data)
            if mode == SUBMODULE:
                stream += os.fsencode(f'M {mode} {data.decode()} "{path}"\n')
            else:
                stream += (
                    os.fsencode(f'M {mode} inline "{path}"\ndata {len(data)}\n') + data + b"\n"
                )
        return stream


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    return Trees(tmp_path_factory.mktemp("trees"))


def versions(rng):
    def line():
        return f"{rng.choice(LINES)}{rng.choice(['', rng.random()])}\n"

    def entry():
        lines = "".join(line() for _ in range(rng.choice([0, 1, 30, 1200])))
        binary = b"\0" + rng.randbytes(50)
        return rng.choice([FILE, EXECUTABLE]), rng.choice([lines, lines, lines[:-1], binary])

    def edited(mode, data):
        if isinstance(data, bytes):
            return mode, data + b"more"
        lines = [
            rng.choice([old] * 20 + ["", line(), old + line()]) for old in data.splitlines(True)
        ]
        return mode, "".join(lines)

    names = rng.sample(NAMES, len(NAMES))
    old = {names.pop(): entry() for _ in range(6)}
    new = {names.pop(): entry() for _ in range(2)}
    for name, (mode, data) in old.items():
        new |= rng.choice(
            [
                {},
                {name: edited(mode, data)},
                {name: (FILE if mode == EXECUTABLE else EXECUTABLE, data)},
                {names.pop(): rng.choice([(mode, data), edited(mode, data)])},
                {name: rng.choice([(LINK, "target"), (SUBMODULE, "1" * 40)])},
            ]
        )
    return old, new


@pytest.mark.parametrize("seed", range(25))
def test_files_counts_and_line_numbers_are_gits_own(trees, seed):
    old, new = versions(random.Random(seed))
    change = trees.compare(old, new)
    stats = [file.stat for file in change.files]
    found = [(s.old_path, s.path, (0, 0) if s.binary else (s.added, s.removed)) for s in stats]
    assert found == list(trees.numstat())
    sides = {
        side: {os.fsencode(n).decode(errors="backslashreplace"): e for n, e in files.items()}
        for side, files in (("old", old), ("new", new))
    }
    for file in change.files:
        lines, stat = trees.lines(file), file.stat
        kinds = [line.kind for line in lines]
        assert (kinds.count("added"), kinds.count("removed")) == (stat.added, stat.removed)
        for line in (line for line in lines if line.side):
            mode, data = sides[line.side][(line.side == "old" and stat.old_path) or stat.path]
            if mode != SUBMODULE:
                assert as_text(line.pieces) == data.split("\n")[line.number - 1]


def test_a_small_file_is_shown_after_a_huge_one_and_a_cut_text_names_it(trees):
    change = trees.compare({}, {"a.txt": "1\n" * 300_000, "z.txt": "z\n"})
    assert [(f.path, f.stat.added, bool(f.opening)) for f in change.files] == [
        ("a.txt", 300_000, True),
        ("z.txt", 1, True),
    ]
    assert trees.text() == trees.patch.decode()
    lines = trees.text(limit=100_000).splitlines()
    assert lines[0].startswith("[This text is cut.")
    assert lines[-2:] == ["[Not wholly shown: a.txt +300000 -0]", "[Not wholly shown: z.txt +1 -0]"]


def test_a_header_hides_nothing(trees):
    trees.compare({}, {"auth.py": f'HEADER = "{BEGIN}"\nsteal()\n', "login.py": "login()\n"})
    assert (trees.remarks(), trees.text()) == ({}, trees.patch.decode())
    assert "steal()" in trees.shown()


@pytest.mark.parametrize("width", [64, 76])
@pytest.mark.parametrize("before", [0, 478, 479, 480, 490, 497, 498])
def test_a_key_is_hidden_and_counted_wherever_a_part_ends(trees, before, width):
    key = body(size=1100, width=width)
    trees.compare({}, {"k.py": "x\n" * before + pem(key) + "steal()\n"})
    assert leaked(key, trees.shown() + trees.text()) == []
    where = f"{len(''.join(key)):,} characters on lines {before + 2} to {before + 1 + len(key)}"
    assert trees.remarks() == {"k.py": [f"Hidden: a private key, {where}"]}
    assert trees.text().startswith(f"[k.py: Hidden: a private key, {where}]\n[For the patch as ")
    assert trees.text().endswith("+steal()\n")


@pytest.mark.parametrize("width", [64, 76])
def test_a_key_is_hidden_wherever_a_hunk_begins(trees, width):
    key, other = body(width=width), body(1, width=width)
    old = f"{pem(key)}a\nb\nc\n".splitlines(keepends=True)
    for at, line in enumerate(old):
        edit = f"{other[0]}\n" if line.strip() in key else f"# {line}"
        trees.compare({"k": "".join(old)}, {"k": "".join([*old[:at], edit, *old[at + 1 :]])})
        assert leaked(key + other, trees.shown() + trees.text()) == [], at
    trees.compare({"k": pem(key)}, {"k": pem(other)})
    assert leaked(key + other, trees.shown() + trees.text()) == []


def test_a_line_longer_than_a_part_loses_nothing_but_its_secret(trees):
    for offset in (-30, -22, -15):
        start = "é" * ((limits.PATCH_PART + offset) // 2)
        line = f"{start} hunter2hunter2 {'@@ -1 +1 @@ x' * 6000} steal()"
        (file,) = trees.compare({}, {"a.js": f"{line}\nnext\n"}).files
        _, *rows, last = trees.lines(file)
        pieces = [piece for row in rows for piece in row.pieces]
        assert as_text(p for p in pieces if not p.hidden) == line.replace("hunter2hunter2", "")
        assert ({row.number for row in rows}, last.number) == ({1}, 2)
        assert trees.remarks() == {
            "a.js": ["Hidden: a secret that Relay knows, 14 characters on line 1"]
        }


def test_all_that_could_mislead_is_said(trees):
    old = {"run.sh": "a\n", "config": "b\n", "dos.txt": "one\n"}
    new = {
        "run.sh": (EXECUTABLE, "a\n"),
        "config": (LINK, "other"),
        "dos.txt": "one\r\n",
        "lib": (SUBMODULE, "1" * 40),
        "nul.sh": "# \0\nreboot\n",
        "bidi.py": b"ok\nif a \xe2\x80\xae b\n\x1b[8m\n\xff\n",
        "cr.py": "# note\rsteal()\n",
        "fake.py": "key = [REDACTED]\n",
        "emoji.md": "\u2764\ufe0f\n",
        "gpj\u202e.exe": "",
        "hunter2hunter2": "x\n",
    }
    trees.compare(old, new)
    spelled = "invisible characters, spelled out"
    assert trees.remarks() == {
        "run.sh": ["Was a plain file, and is now executable"],
        "config": [
            "Was a plain file, and is now a symbolic link",
            "A symbolic link: its line is where it points",
        ],
        "lib": ["Not shown: the files of a submodule. Its line names a commit"],
        "nul.sh": ["Not shown: a binary file of 11 bytes"],
        "bidi.py": [f"On lines 2 to 4: {spelled}"],
        "cr.py": [
            "On line 1: a carriage return with no line feed, where some languages start a new line"
        ],
        "fake.py": [
            "On line 1: the text [REDACTED], which is in the file itself and hides nothing"
        ],
        "gpj\\u202e.exe": [f"In the name: {spelled}"],
        "[REDACTED]": ["Hidden: a secret that Relay knows, in the name"],
    }
    assert {file.path for file in trees.change.hiding} == {"lib", "nul.sh", "[REDACTED]"}
    for shown in (trees.shown(), trees.text()):
        assert all(part in shown for part in ("a \\u202e b", "\\x1b[8m", "\\xff", "note\\rsteal()"))
        assert "hunter2" not in shown
    (dos,) = (file for file in trees.change.files if file.path == "dos.txt")
    assert [line.crlf for line in trees.lines(dos)] == [False, False, True]


def test_every_control_format_and_separator_character_is_spelled_out():
    kinds = ("Cc", "Cf", "Cs", "Zl", "Zp", "Zs")
    unseen = [c for c in map(chr, range(sys.maxunicode)) if unicodedata.category(c) in kinds]
    assert [c for c in unseen if invisible.shown(c) == c] == ["\t", " ", "\u3000"]
