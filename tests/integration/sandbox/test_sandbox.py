import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from relay.base.errors import Fenced, Unavailable
from relay.sandbox import bubblewrap, forwarding, lending, toolchains
from relay.sandbox.bare import NoSandbox
from relay.sandbox.bubblewrap import Bubblewrap
from relay.sandbox.process import Watchdog
from relay.sandbox.spec import Fallback, Lent, shell
from tests.support.things import eventually, processes_with, write


def run(sandbox, sandbox_spec, script, watchdog=None):
    with sandbox.start(sandbox_spec, shell(script), merge_stderr=True) as process:
        return b"".join(process.chunks(watchdog or Watchdog(60))).decode().strip()


def greeter():
    return forwarding.on_loopback(lambda connection: connection.sendall(b"hello"))


def test_only_the_copy_is_writable_and_the_home_is_out_of_sight(sandbox, sandbox_spec, tmp_path):
    write(tmp_path, {"user/.ssh/id": "", "tools/program": "", "lent/module": "", "beside": ""})
    sandbox_spec = replace(
        sandbox_spec,
        readable=[tmp_path / "tools"],
        read_only_mounts={sandbox_spec.workspace / "deps": tmp_path / "lent"},
    )
    script = f"""
        mount -o remount,rw {tmp_path}/tools
        for at in . deps {tmp_path}/tools /usr /etc; do touch $at/new && echo wrote $at; done
        for file in deps/module {tmp_path}/tools/program ~/.ssh/id {tmp_path}/beside /etc/shadow; do
            cat $file && echo read ${{file##*/}}
        done"""
    done = [
        line
        for line in run(sandbox, sandbox_spec, script).split("\n")
        if line.startswith(("wrote", "read"))
    ]
    assert done == ["wrote .", "read module", "read program"]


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
    sandbox, sandbox_spec, monkeypatch
):
    monkeypatch.setenv("RELAY_DATABASE_URL", "secret")
    names = {line.partition("=")[0] for line in run(sandbox, sandbox_spec, "env").split("\n")}
    assert names == {"PATH", "HOME", "TMPDIR", "PWD", "SHLVL", "_"}
    assert (
        run(sandbox, sandbox_spec, "echo /proc/[0-9]*") == "/proc/1 /proc/2 /proc/4"
    )  # 4: the lifeline
    assert "socket" not in run(sandbox, sandbox_spec, "ls -l /proc/$$/fd")


def test_relays_home_stays_hidden_inside_a_mount(sandbox, sandbox_spec, tmp_path):
    write(tmp_path, {"data/relay/stack/password": "", "data/other": ""})
    sandbox_spec = replace(
        sandbox_spec, readable=[tmp_path / "data"], hidden=[tmp_path / "data/relay/stack"]
    )
    assert run(sandbox, sandbox_spec, f"find {tmp_path}/data -type f -printf '%f '") == "other"


def test_the_network_is_closed_but_for_forwarded_ports(sandbox, sandbox_spec):
    with greeter() as first, greeter() as second:
        script = (
            f"for port in {first} {second}; do cat < /dev/tcp/127.0.0.1/$port; done 2> /dev/null"
        )
        assert run(sandbox, sandbox_spec, script) == ""
        assert run(sandbox, replace(sandbox_spec, ports=[first]), script) == "hello"
        assert run(sandbox, replace(sandbox_spec, network=True), script) == "hellohello"


def test_a_sandbox_that_cannot_start_is_not_taken_for_a_failing_command(
    sandbox, sandbox_spec, tmp_path
):
    assert run(sandbox, sandbox_spec, "echo bwrap: failed; exit 1") == "bwrap: failed"
    with pytest.raises(Unavailable, match="could not start"):
        run(sandbox, replace(sandbox_spec, readable=[tmp_path / "vanished"]), "true")


def test_without_bubblewrap_nothing_is_left_running_either(sandbox_spec, marker):
    escape = f"(setsid sleep {marker} > /dev/null 2>&1 &)"
    assert run(NoSandbox(), sandbox_spec, f"{escape}; pwd") == str(sandbox_spec.copy)
    assert processes_with(marker) == []
    with pytest.raises(Fenced):
        run(
            NoSandbox(),
            sandbox_spec,
            f"{escape}; sleep {marker}",
            Watchdog(60, stopped=lambda: len(processes_with(marker)) >= 2),
        )
    assert processes_with(marker) == []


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
