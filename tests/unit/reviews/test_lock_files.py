import json

import pytest

from relay.reviews import lock_files

URL = "https://HOST/left-pad-VERSION.tgz"
FIELDS = {"version": "VERSION", "resolved": URL}
LOCKS = {
    "package-lock.json": json.dumps({"packages": {"": {}, "a/node_modules/left-pad": FIELDS}}),
    "npm-shrinkwrap.json": json.dumps(
        {"dependencies": {"a": {"version": "1", "dependencies": {"left-pad": FIELDS}}}}
    ),
    "yarn.lock": f'# v1\n\n"left-pad@^1", left-pad@~1:\n  version "VERSION"\n  resolved "{URL}"',
    "pnpm-lock.yaml": f"packages:\n\n  left-pad@VERSION:\n    resolution: {{tarball: {URL}}}\n",
    "Cargo.lock": f'[[package]]\nname = "left-pad"\nversion = "VERSION"\nsource = "git+{URL}"\n',
    "uv.lock": f'[[package]]\nname = "left-pad"\nversion = "VERSION"\nsdist = {{url = "{URL}"}}\n',
    "composer.lock": json.dumps(
        {"packages": [{"name": "left-pad", "version": "VERSION", "dist": {"url": URL}}]}
    ).replace("/", "\\/"),
    "Pipfile.lock": json.dumps({"default": {"left-pad": {"version": "==VERSION", "git": URL}}}),
    "Gemfile.lock": "GEM\n  remote: https://HOST/\n  specs:\n    left-pad (VERSION)\n      a (1)\n",
}


def lock(name, version, host):
    return LOCKS[name].replace("VERSION", version).replace("HOST", host).encode()


@pytest.mark.parametrize("name", LOCKS)
def test_a_summary_names_the_packages_versions_and_hosts_that_changed(name):
    old = lock(name, "1.0", "good.example")
    saved_on_windows = b"\xef\xbb\xbf" + lock(name, "1.1", "good.example").replace(b"\n", b"\r\n")
    assert lock_files.summary(f"web/{name}", old, saved_on_windows) == [
        "It names no new host.",
        "Changes to packages: 1",
        "left-pad 1.0 -> 1.1 from good.example",
    ]
    assert lock_files.summary(name, old, lock(name, "1.0", "good.example:hunter2@bad.example")) == [
        "Hosts that it newly names: bad.example",
        "Hosts that it no longer names: good.example",
        "Changes to packages: 1",
        "left-pad 1.0: same version, other URL or checksum from bad.example",
    ]
    assert "removed left-pad 1.0" in lock_files.summary(name, old, b"")


def test_what_follows_the_last_package_is_no_part_of_it():
    text = '[[package]]\nname = "z"\nversion = "1"\n\n[metadata]\ncontent-hash = "{}"\n'
    old, new = (text.format(digit * 64).encode() for digit in "01")
    assert lock_files.summary("poetry.lock", old, new)[1:] == ["Changes to packages: 0"]


@pytest.mark.parametrize(
    ("name", "old", "host"),
    [
        (
            "Cargo.lock",
            LOCKS["Cargo.lock"].replace(f"git+{URL}", lock_files.CRATES_IO),
            "github.com",
        ),
        ("package-lock.json", '{"funding": "https://github.com/sponsors"}', "git\\u0068ub.com"),
    ],
    ids=["index", "sponsor"],
)
def test_a_host_is_new_once_a_package_comes_from_it(name, old, host):
    first = lock_files.summary(name, old.encode(), lock(name, "1.1", host))[0]
    assert first.startswith("Hosts that it newly names:")
    assert first.endswith(" github.com")


def test_a_changed_checksum_comes_before_a_new_package():
    old, new = b"z.dev/z v1.0.0 h1:old=\n", b"a.dev/a v2.0.0/go.mod h1:a=\nz.dev/z v1.0.0 h1:new=\n"
    assert lock_files.summary("go.sum", old, new)[2:] == [
        "z.dev/z v1.0.0: same version, other URL or checksum",
        "added a.dev/a v2.0.0",
    ]


@pytest.mark.parametrize("name", ["package-lock.json", "Cargo.lock", "flake.lock"])
@pytest.mark.parametrize("text", [b"<<<<<<< https://new.example", b'["https://new.example"]'])
def test_a_lock_file_that_cannot_be_read_still_gives_its_hosts(name, text):
    assert lock_files.summary(name, b"", text) == [
        "Hosts that it newly names: new.example",
        "Relay cannot read its packages.",
    ]
