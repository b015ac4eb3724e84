"""Build caches stay warm, and hold only what the user's own code built."""

import io
import tarfile
from hashlib import sha256

import pytest

import relay
from tests.support.checks import RUSTUP_HOME, program_folder
from tests.support.things import PATH, repository, write

# Shows what earlier runs cached, and then caches the name of this tree.
CHECK = "mkdir -p ~/.cache/ccache; ls ~/.cache/ccache; touch ~/.cache/ccache/$(cat value.txt)"


def output(view):
    return view["result"]["tests"][0]["evidence"].partition("\n")[2]


def test_only_the_users_own_code_writes_the_cache(bench):
    options = {"check": [CHECK], "deliver": "patch"}
    bench.run(**options)
    for name in ("first", "second"):
        work = f"echo {name} > value.txt; ls ~/.cache/ccache > seen; touch ~/.cache/ccache/agent"
        view = bench.run(work, check=[f"cat seen; {CHECK}"], deliver="patch")
        assert output(view) == "old\nold"


def test_a_change_to_a_manifest_alone_is_not_taken_for_the_users_own(tmp_path, monkeypatch):
    project = repository(tmp_path / "project", {"requirements.txt": "old"})
    monkeypatch.setenv("RELAY_HOME", str(tmp_path / "home"))
    write(project, {"requirements.txt": "new"})
    check = CHECK.replace("value.txt", "requirements.txt")
    relay.prove(project, check=[check], coverage=False, network=True)  # the new tree runs last
    assert [file.name for file in tmp_path.glob("home/cache/builds/**/ccache/*")] == ["old"]


def test_invariant_17_an_agent_gets_no_cache_that_may_hold_hidden_tests(bench):
    write(bench.project, {"test_secret.sh": ""})
    bench.run(check=[CHECK], deliver="patch")
    for number in range(2):
        look = f"echo {number} $(ls ~/.cache/ccache) > seen"
        bench.run(look, check=[CHECK], hidden=["test_secret.sh"])
        assert (bench.project / "seen").read_text() == f"{number}\n"


@pytest.mark.long
def test_go_compiles_only_what_changed_and_runs_every_test_again(bench, monkeypatch):
    monkeypatch.setenv("PATH", f"{program_folder('go')}:{PATH}")
    monkeypatch.setenv("CGO_ENABLED", "0")
    test = 'package a\nimport "testing"\nfunc TestA(t *testing.T) {}\n'
    write(bench.project, {"go.mod": "module a\n", "a_test.go": test})
    check = "go test -vet=off -x ./... 2>&1 | grep -o -e 'compile .* -p testing ' -e cached -e ^ok"
    assert "-p testing" in output(bench.run(check=[check]))
    assert output(bench.run("echo new > value.txt", check=[check])) == "ok"


def vendor_in_registry(folder):
    """Make a local registry with one crate, which stands for a downloaded dependency."""
    files = {"Cargo.toml": b'[package]\nname = "dep"\nversion = "1.0.0"\n', "src/lib.rs": b""}
    (folder / "index/3/d").mkdir(parents=True)
    with tarfile.open(folder / "dep-1.0.0.crate", "w:gz") as crate:
        for name, data in files.items():
            entry = tarfile.TarInfo(f"dep-1.0.0/{name}")
            entry.size = len(data)
            crate.addfile(entry, io.BytesIO(data))
    checksum = sha256((folder / "dep-1.0.0.crate").read_bytes()).hexdigest()
    line = f'{{"name":"dep","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{checksum}"}}'
    (folder / "index/3/d/dep").write_text(line)


@pytest.mark.long
def test_cargo_keeps_dependencies_and_never_trusts_the_times_of_the_projects_files(
    bench, monkeypatch
):
    monkeypatch.setenv("PATH", f"{program_folder('cargo')}:{PATH}")
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
    vendor_in_registry(bench.project / "registry")
    sources = '[source]\ncrates-io.replace-with = "here"\nhere.local-registry = "registry"\n'
    files = {
        "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\n[dependencies]\ndep = "1"\n',
        ".cargo/config.toml": sources,
        "src/main.rs": 'fn main() { println!("old") }',
    }
    write(bench.project, files)
    check = "touch -d 2001-01-01 src/*; cargo run 2>&1 | grep -oE 'Compiling [a-z]+|^old|^new'"
    options = {"check": [f"ls target/debug/app 2> /dev/null; {check}; cargo clean -q"]}
    assert output(bench.run(check=[check])) == "Compiling dep\nCompiling app\nold"
    view = bench.run("sed -i s/old/new/ src/main.rs; cargo build", check=[check], deliver="patch")
    assert output(view) == "Compiling app\nnew"
    assert "target" not in " ".join(view["result"]["changed_files"])
    assert bench.run(**options)["result"]["status"] == "PASS"
