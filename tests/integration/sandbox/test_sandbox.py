"""The tests that take `each` are what every sandbox must pass."""

import os
import pickle
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from relay.base import system
from relay.base.errors import Fenced, Unavailable
from relay.sandbox import bare, bubblewrap, forwarding, lending, toolchains
from relay.sandbox.bare import NoSandbox
from relay.sandbox.bubblewrap import Bubblewrap
from relay.sandbox.process import Watchdog
from relay.sandbox.spec import Fallback, Lent, SandboxSpec, shell
from tests.support.things import PATH, eventually, git, processes_with, write


def run(sandbox, sandbox_spec, script, watchdog=None):
    with sandbox.start(sandbox_spec, shell(script), merge_stderr=True) as process:
        return b"".join(process.chunks(watchdog or Watchdog(60))).decode().strip()


def greeter():
    return forwarding.on_loopback(lambda connection: connection.sendall(b"hello"))


def test_only_the_copy_is_writable_and_the_rest_is_out_of_sight(each, sandbox_spec, tmp_path):
    private = ["user/.ssh/id", "workspace/source", "other/copy/work", "scratch/beside", "beside"]
    write(tmp_path, dict.fromkeys([*private, "user/tools/program", "lent/module"], "private"))
    sandbox_spec = replace(
        sandbox_spec,
        readable=[tmp_path / "user/tools"],
        read_only_mounts={sandbox_spec.workspace / "deps": tmp_path / "lent"},
    )
    files = [*(f"{tmp_path}/{name}" for name in private), "/etc/shadow", "~/.ssh/id"]
    script = f"""
        mount -o remount,rw ~/tools
        for at in . deps ~/tools /usr /etc; do touch $at/new && echo wrote $at; done
        touch ~/new $TMPDIR/new .gitmodules && echo wrote its own
        touch {tmp_path}/new {tmp_path}/user/new {tmp_path}/scratch/new
        for file in deps/module ~/tools/program {" ".join(files)}; do
            cat $file > /dev/null && echo read ${{file##*/}}
        done"""
    done = [
        line
        for line in run(each, sandbox_spec, script).split("\n")
        if line.startswith(("wrote", "read"))
    ]
    assert done == ["wrote .", "wrote its own", "read module", "read program"]
    written = {str(file.relative_to(tmp_path)) for file in tmp_path.rglob("new")}
    lasting = {name for name in written if not name.startswith("scratch/tmp/")}
    assert lasting == {"copy/new", "scratch/home/new"}
    assert set(os.listdir(sandbox_spec.copy)) == {"new", ".gitmodules", "deps"}


def test_a_toolchain_behind_a_link_runs_and_shows_nothing_beside_it(each, sandbox_spec, tmp_path):
    write(tmp_path, {"dotfiles/bin/tool": "echo ran", "dotfiles/token": "token"})
    (tmp_path / "dotfiles/bin/tool").chmod(0o755)
    (tmp_path / "current").symlink_to("dotfiles")
    (tmp_path / "bin").symlink_to("dotfiles/bin")
    sandbox_spec = replace(sandbox_spec, readable=[tmp_path / "current/bin", tmp_path / "bin"])
    script = f"cd {tmp_path}; bin/tool; current/bin/tool; cat */token 2> /dev/null"
    assert run(each, sandbox_spec, script) == "ran\nran"


def test_a_copy_that_is_mounted_read_only_cannot_be_changed(each, sandbox_spec):
    write(sandbox_spec.copy, {"file": "text"})
    sandbox_spec = replace(
        sandbox_spec, read_only_mounts={sandbox_spec.workspace: sandbox_spec.copy}
    )
    assert run(each, sandbox_spec, "cat file; touch new 2> /dev/null") == "text"
    assert os.listdir(sandbox_spec.copy) == ["file"]


def test_paths_are_never_patterns_and_git_works_above_the_workspace(each, tmp_path):
    odd = "a [b] c*'\"$d"
    write(
        tmp_path,
        {f"{odd}/top/apps/api/file": "", f"{odd}/tools/own": "", "a b c'\"$d/tools/other": ""},
    )
    git(tmp_path / odd / "top", "init", "-q")
    sandbox_spec = SandboxSpec(
        *(
            tmp_path / odd / "top/apps/api",
            tmp_path / odd / "project/apps/api",
            tmp_path / odd / "scratch",
        ),
        *(tmp_path / "user", {"PATH": PATH, "ALL": str(tmp_path)}, [tmp_path / odd / "tools"]),
        prefix="apps/api/",
    )
    script = 'touch new; git add . && git ls-files --full-name; ls "$ALL"/*/tools'
    said = run(each, sandbox_spec, f"({script}) 2> /dev/null")
    assert said.split() == ["apps/api/file", "apps/api/new", "own"]
    run(each, sandbox_spec, "cd ../..; mv apps moved")
    assert sorted(os.listdir(tmp_path / odd / "top")) == [".git", "apps"]


def test_what_is_written_to_lent_folders_never_reaches_them(each, sandbox_spec, tmp_path):
    places = ("workspace/deps", "user/store", "moved/store")
    write(tmp_path, {f"{place}/module": "old" for place in places})
    sandbox_spec = replace(
        sandbox_spec,
        lent={tmp_path / place: Lent((tmp_path / place,)) for place in places},
        variables={"PATH": PATH, "GOMODCACHE": str(tmp_path / "moved/store")},
    )
    every = "for at in deps ~/store $GOMODCACHE; do"
    run(each, sandbox_spec, f"{every} printf new >> $at/module; done")
    assert run(each, sandbox_spec, f"{every} cat $at/module; done") == "oldnew" * 3
    assert {(tmp_path / place / "module").read_text() for place in places} == {"old"}


def test_an_editable_install_imports_the_copy(each, sandbox_spec, tmp_path):
    """One virtualenv is lent, and one is active outside the project."""
    workspace, copy = sandbox_spec.workspace, tmp_path / "a copy"
    for root, text in ((workspace, "original"), (copy, "copy")):
        write(root, dict.fromkeys(("libs/one.py", "src/two.py"), f"print('{text}')"))
    for environment, folder in ((workspace / ".venv", "libs"), (tmp_path / "active", "src")):
        made = ["python3", "-m", "venv", "--without-pip", environment]
        subprocess.run(made, env={"PATH": PATH}, check=True)
        (packages,) = environment.glob("lib/python*/site-packages")
        write(packages, {"editable.pth": f"{workspace / folder}\n"})
    script = write(workspace, {".venv/bin/tool": f"#!{workspace}/.venv/bin/python\nimport one\n"})
    (script / ".venv/bin/tool").chmod(0o755)
    sandbox_spec = replace(
        sandbox_spec,
        copy=copy,
        lent={workspace / ".venv": Lent((workspace / ".venv",))},
        readable=[tmp_path / "active"],
        variables={"PATH": f"{workspace}/.venv/bin:{tmp_path}/active/bin:{PATH}"},
    )
    said = run(each, sandbox_spec, f"tool; {tmp_path}/active/bin/python -c 'import two'")
    assert said == "copy\ncopy"


def test_a_signing_key_that_would_show_stops_the_sandbox(each, sandbox_spec, tmp_path):
    write(tmp_path, {"data/key.pem": ""})
    given = replace(sandbox_spec, key_files=[tmp_path / "data/key.pem"])
    for shown in (
        replace(given, readable=[tmp_path / "data"]),
        replace(given, lent={given.workspace / "data": Lent((tmp_path / "data",))}),
    ):
        with pytest.raises(Unavailable, match="could read the signing key"):
            run(each, shown, "true")


@pytest.fixture
def old_bubblewrap(sandbox, tmp_path):
    """Before version 0.11 it refuses the options for overlays."""
    program = tmp_path / "old-bwrap"
    refusal = 'case " $* " in *" --overlay-src "*) exit 1;; esac'
    program.write_text(f'#!/bin/sh\n{refusal}\nexec {sandbox.program} "$@"\n')
    program.chmod(0o755)
    return Bubblewrap(str(program))


@pytest.mark.parametrize(
    ("place", "fallback", "seen"),
    [
        ("workspace/deps", Fallback.COPY, "module\nnew"),
        ("user/store", Fallback.COPY, "module\nnew"),
        ("user/store", Fallback.EMPTY, "new"),
        ("user/store", Fallback.READ_ONLY, "module"),
    ],
)
def test_lending_without_overlays(old_bubblewrap, sandbox_spec, tmp_path, place, fallback, seen):
    write(tmp_path, {"lent/module": ""})
    os.truncate(tmp_path / "lent/module", lending.SMALL_SIZE + 1)
    lent = {tmp_path / place: Lent((tmp_path / "lent",), fallback)}
    sandbox_spec = replace(sandbox_spec, lent=lent)
    run(old_bubblewrap, sandbox_spec, f"touch {tmp_path / place}/new")
    assert run(old_bubblewrap, sandbox_spec, f"ls {tmp_path / place}") == seen
    assert os.listdir(tmp_path / "lent") == ["module"]


def test_a_bubblewrap_with_overlays_is_preferred(sandbox, old_bubblewrap, tmp_path, monkeypatch):
    (tmp_path / "bwrap").symlink_to(old_bubblewrap.program)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert bubblewrap.find(None, Path(sandbox.program)).program == sandbox.program
    assert bubblewrap.find(None, None).program == str(tmp_path / "bwrap")


def test_a_link_in_a_system_folder_brings_its_toolchain(tmp_path, monkeypatch):
    write(tmp_path, {"opt/go/bin/go": "", "opt/go/pkg/tool/compile": "", "usr/bin/ls": ""})
    (tmp_path / "usr/bin/go").symlink_to("../../opt/go/bin/go")
    monkeypatch.setattr(toolchains, "SYSTEM", (tmp_path / "usr",))
    found = toolchains.readable_for([tmp_path / "usr/bin"], [], tmp_path / "user")
    assert found == [tmp_path / "opt/go"]


def test_it_has_its_own_processes_and_only_the_variables_that_it_is_given(
    each, sandbox_spec, monkeypatch
):
    monkeypatch.setenv("RELAY_DATABASE_URL", "secret")
    script = "echo /proc/[0-9]*; ls -l /proc/$$/fd | grep -c socket; env"
    processes, sockets, *variables = run(each, sandbox_spec, script).split("\n")
    names = {line.partition("=")[0] for line in variables}
    assert names - {"LC_CTYPE"} == {"PATH", "HOME", "TMPDIR", "PWD", "SHLVL", "_"}
    assert processes.removesuffix(" /proc/4") == "/proc/1 /proc/2"  # 4: bubblewrap's lifeline
    assert sockets == "0"


def test_relays_home_stays_hidden_inside_a_mount(each, sandbox_spec, tmp_path):
    write(tmp_path, {"data/relay/stack/password": "", "data/other": ""})
    sandbox_spec = replace(
        sandbox_spec, readable=[tmp_path / "data"], hidden=[tmp_path / "data/relay/stack"]
    )
    assert run(each, sandbox_spec, f"find {tmp_path}/data -type f -printf '%f '") == "other"


def test_the_network_is_closed_but_for_forwarded_ports(each, sandbox_spec):
    with greeter() as first, greeter() as second:
        script = (
            f"for port in {first} {second}; do cat < /dev/tcp/127.0.0.1/$port; done 2> /dev/null"
        )
        assert run(each, sandbox_spec, script) == ""
        assert run(each, replace(sandbox_spec, ports=[first]), script) == "hello"
        assert run(each, replace(sandbox_spec, network=True), script) == "hellohello"


def test_a_sandbox_that_cannot_start_is_not_taken_for_a_failing_command(
    each, sandbox_spec, tmp_path
):
    assert run(each, sandbox_spec, "echo bwrap: failed; exit 1") == "bwrap: failed"
    with pytest.raises(Unavailable, match="could not start"):
        run(each, replace(sandbox_spec, readable=[tmp_path / "vanished"]), "true")


def leaves_nothing(sandbox, sandbox_spec, marker):
    escape = f"(setsid sleep {marker} > /dev/null 2>&1 &)"
    with sandbox.start(
        sandbox_spec, shell(f"{escape}; read; kill $$"), merge_stderr=True
    ) as process:
        eventually(lambda: processes_with(marker))
        process.send(b"\n")
        process.finish(Watchdog(60))
    assert (process.exit_code, processes_with(marker)) == (128 + signal.SIGTERM, [])
    with pytest.raises(Fenced):
        run(
            sandbox,
            sandbox_spec,
            f"{escape}; setsid env -i sleep {marker}; :",
            Watchdog(60, stopped=lambda: len(processes_with(marker)) >= 2),
        )
    assert processes_with(marker) == []


def test_nothing_is_left_running(each, sandbox_spec, marker):
    leaves_nothing(each, sandbox_spec, marker)


def test_without_a_sandbox_nothing_is_left_running_either(sandbox_spec, marker):
    assert run(NoSandbox(), sandbox_spec, "pwd") == str(sandbox_spec.copy)
    leaves_nothing(NoSandbox(), sandbox_spec, marker)


def test_nor_where_orphans_are_not_adopted_as_on_macos(sandbox_spec, marker, tmp_path, monkeypatch):
    as_on_macos = f"""if True:
        import psutil, runpy, subprocess, sys
        sys.platform = "darwin"
        runpy.run_path("{bare.REAPER}", run_name="__main__")"""
    monkeypatch.setattr(bare, "REAPER", write(tmp_path, {"reaper": as_on_macos}) / "reaper")
    monkeypatch.setattr(system, "MACOS", True)
    leaves_nothing(NoSandbox(), sandbox_spec, marker)


def test_toolchains_are_found_without_laying_open_what_is_around_them(tmp_path):
    needed = [
        *(".pyenv/shims/python", ".pyenv/versions/3.12/bin/python", ".pyenv/.git/HEAD"),
        *(
            ".nvm/versions/node/v22/bin/node",
            ".nvm/versions/node/v22/include/node.h",
            ".nvm/versions/node/v22/lib/npm",
        ),
        *(
            ".local/bin/uv",
            ".local/share/uv/python/3.13/bin/python",
            ".local/share/uv/tools/ruff/pyvenv.cfg",
            ".local/share/uv/tools/ruff/bin/ruff",
        ),
        *(".cargo/bin/rustup", ".rustup/settings.toml", "work/other/bin/script", "bin/mine"),
    ]
    private = [
        ".local/share/keyrings/login",
        ".cargo/credentials.toml",
        "work/other/.env",
        ".netrc",
    ]
    write(tmp_path, dict.fromkeys(needed + private, ""))
    (tmp_path / ".local/bin/ruff").symlink_to("../share/uv/tools/ruff/bin/ruff")
    path = [
        ".pyenv/shims",
        ".nvm/versions/node/v22/bin",
        ".local/bin",
        ".cargo/bin",
        "work/other/bin",
        "bin",
        ".",
        "gone/bin",
    ]
    mounts = toolchains.readable_for([tmp_path / folder for folder in path], [], tmp_path)
    visible = [
        name
        for name in needed + private
        if any((tmp_path / name).is_relative_to(m) for m in mounts)
    ]
    assert visible == needed


def test_a_sandbox_whose_runner_dies_as_it_starts_leaves_nothing(
    sandbox, sandbox_spec, marker, tmp_path
):
    late, ended = tmp_path / "late", tmp_path / "ended"
    late.write_text(f"""#!/bin/sh
        kill -9 $PPID
        while [ -e /proc/$PPID ]; do sleep 0.01; done
        {sandbox.program} "$@"
        : > {ended}""")
    late.chmod(0o755)
    runner = """if True:
        import pickle, sys
        sandbox, room, argv = pickle.load(sys.stdin.buffer)
        sandbox.start(room, argv, merge_stderr=True).__enter__()"""
    given = pickle.dumps((Bubblewrap(str(late)), sandbox_spec, ["sleep", marker]))
    assert subprocess.run([sys.executable, "-c", runner], input=given).returncode == -9
    eventually(lambda: ended.exists() and not processes_with(marker), 20)
