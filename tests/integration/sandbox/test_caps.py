"""Every workload here ends by itself, and stays small if no cap stops it."""

import os
from dataclasses import replace

import pytest

from relay.base import limits
from relay.base.errors import DiskFull
from relay.base.settings import Settings
from relay.sandbox.bare import NoSandbox
from relay.sandbox.bubblewrap import Bubblewrap
from relay.sandbox.caps import disk
from relay.sandbox.caps.values import Caps
from relay.sandbox.process import CapExceeded, Watchdog
from relay.sandbox.spec import Lent, shell
from tests.support.things import processes_with, write

SMALL = {"RELAY_MAX_MEMORY": "64M", "RELAY_MAX_PROCESSES": "20", "RELAY_MAX_DISK": "8M"}
WAIT = "sleep 30"


def python(code):
    return f"python3 -ISc 'import mmap, os, threading, time\n{code}'"


def megabytes(count):
    return f"head -c {count}M /dev/zero"


@pytest.fixture
def capped(sandbox_spec, tmp_path):
    def make(**variables):
        settings = Settings.load({"RELAY_HOME": str(tmp_path / "home"), **SMALL, **variables})
        return replace(sandbox_spec, caps=Caps.of(settings))

    return make


@pytest.fixture(params=["sandbox", "none", pytest.param("srt", marks=pytest.mark.long)])
def any_sandbox(request):
    return NoSandbox() if request.param == "none" else request.getfixturevalue(request.param)


def run(sandbox, sandbox_spec, script):
    with sandbox.start(sandbox_spec, shell(script), merge_stderr=True) as process:
        return b"".join(process.chunks(Watchdog(60))).decode().strip()


@pytest.mark.parametrize(
    ("script", "named"),
    [
        (python('held = b"x" * 220_000_000; time.sleep(30)'), "200 MiB of memory.*_MAX_MEMORY"),
        (f"for n in $(seq 70); do setsid {WAIT} & done; wait", "60 processes.*_MAX_PROCESSES"),
        (f"for at in . ~ $TMPDIR; do {megabytes(3)} > $at/big; done; {WAIT}", "8 MiB of disk"),
    ],
    ids=["memory", "processes", "disk"],
)
def test_a_run_past_a_cap_is_ended_and_told_which(any_sandbox, capped, tmp_path, script, named):
    sandbox_spec = capped(RELAY_MAX_MEMORY="200M", RELAY_MAX_PROCESSES="60")  # srt runs on Node
    with pytest.raises(CapExceeded, match=named):
        run(any_sandbox, sandbox_spec, f"touch started; {script} # {tmp_path}")
    assert (sandbox_spec.copy / "started").exists()
    assert not processes_with(f"# {tmp_path}")


@pytest.mark.parametrize(
    ("script", "named"),
    [
        (f"{megabytes(40)} > /dev/shm/a; {megabytes(40)} > /b; {WAIT}", "memory"),
        (f"exec 3> /tmp/gone; rm /tmp/gone; {megabytes(12)} >&3; {WAIT}", "disk"),
        (f"{megabytes(5)} > /var/tmp/a; {megabytes(5)} > ~/store/b; {WAIT}", "disk"),
        (f"mkdir many; cd many; seq 3000 | xargs touch -d 2001-01-01; {WAIT}", "disk"),
        (
            python("for _ in range(30): threading.Thread(target=time.sleep, args=[30]).start()"),
            "processes",
        ),
    ],
    ids=["tmpfs", "deleted", "overlay", "empty files with old times", "threads"],
)
def test_what_is_easy_to_miss_counts(sandbox, capped, tmp_path, script, named):
    lent = {tmp_path / "user/store": Lent((write(tmp_path / "store", {"module": ""}),))}
    with pytest.raises(CapExceeded, match=named):
        run(sandbox, replace(capped(), lent=lent), script)


def test_shared_pages_count_once_and_what_was_there_before_not_at_all(sandbox, capped):
    sandbox_spec = capped()
    write(sandbox_spec.copy, {"old": b"x" * 100_000_000})
    script = python("""
file = open("old"); mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); mapped.find(b"y")
held = b"x" * 30_000_000
for _ in range(3): os.fork()
time.sleep(1.5)""")
    assert run(sandbox, sandbox_spec, f"{script} && echo done") == "done"


def test_what_filled_the_disk_is_removed_and_the_work_is_not(sandbox, capped):
    sandbox_spec = capped()
    write(sandbox_spec.copy, {"old": b"x" * 2_000_000})
    work = f"echo new > edited; {megabytes(2)} > {sandbox.view(sandbox_spec).state}/session"
    with pytest.raises(CapExceeded):
        run(sandbox, sandbox_spec, f"{work}; {megabytes(12)} > log; {WAIT}")
    assert sorted(os.listdir(sandbox_spec.copy)) == ["edited", "old"]
    assert os.listdir(sandbox_spec.folder("state")) == ["session"]


def test_the_copy_of_a_lent_folder_is_not_the_runs_doing(any_sandbox, capped):
    sandbox_spec = capped(RELAY_MAX_MEMORY="200M", RELAY_MAX_PROCESSES="60")
    modules = write(sandbox_spec.workspace / "modules", {"big": b"x" * 12_000_000})
    sandbox_spec = replace(sandbox_spec, lent={modules: Lent((modules,))})
    assert run(any_sandbox, sandbox_spec, "sleep 1.3; ls modules") == "big"


def test_the_kernel_bounds_each_tmpfs_and_the_processes_and_picks_the_run_first(sandbox, capped):
    script = """
        awk '$3 == "tmpfs" && $4 ~ /^rw/ { print $2 }' /proc/mounts | while read -r at; do
            [ -d $at ] && echo $at $(($(stat -fc '%b * %S' $at)))
        done
        ulimit -u; cat /proc/self/oom_score_adj"""
    size = 64 * limits.MIB
    said = run(sandbox, capped(), script).split("\n")
    assert said == [f"/ {size}", f"/dev/shm {size}", "4116", "500"]


def test_a_bubblewrap_without_sizes_still_has_its_tmpfs_counted(sandbox, capped, tmp_path):
    refusal = 'case " $* " in *" --size "*) exit 1;; esac'
    write(tmp_path, {"old": f'#!/bin/sh\n{refusal}\nexec {sandbox.program} "$@"\n'})
    (tmp_path / "old").chmod(0o755)
    with pytest.raises(CapExceeded, match="memory"):
        run(Bubblewrap(str(tmp_path / "old")), capped(), f"{megabytes(80)} > /dev/shm/a; {WAIT}")


def test_a_full_disk_is_no_fault_of_the_run(sandbox, capped, monkeypatch):
    monkeypatch.setattr(disk, "PATIENCE_SECONDS", 0)
    sandbox_spec = capped(RELAY_MIN_FREE_DISK="1000T")
    for script in ("exit 1", WAIT):
        with pytest.raises(DiskFull, match=r"is full: .* is free.*RELAY_MIN_FREE_DISK"):
            run(sandbox, sandbox_spec, script)
