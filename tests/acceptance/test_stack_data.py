"""The embedded database across upgrades: of Relay's schema, and of Postgres itself."""

import json
import os
import shlex
import shutil
import signal
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg
import pytest

from relay.base.errors import Unavailable
from relay.base.files import remove
from relay.base.home import Home
from relay.base.settings import Settings
from relay.ops.stack import control, rebuild, servers
from relay.ops.stack.backups import DumpTools
from relay.ops.stack.layout import Layout
from relay.store.database import Database
from relay.store.tables import REVISION
from tests.support.servers import Servers
from tests.support.things import PATH, REPOSITORY, eventually, write

DUMP = REPOSITORY / "tests/compatibility/releases/135ce9a/dump.sql"
WHEELS = {"RELAY_SERVERS": "wheels"}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A home with what the first release stored, and the checksums of that. No job is queued."""
    home = tmp_path_factory.mktemp("released")
    with database_of(home) as url:
        with psycopg.connect(url) as connection:
            connection.execute(DUMP.read_text() + "DELETE FROM jobs;")
        return home, rebuild.checksums(url)


@pytest.fixture
def old(new_machine, released):
    machine = new_machine(RELAY_WATCH_PORT="0")
    shutil.copytree(released[0], machine.home)
    (machine.home / "stack/sockets").unlink()
    return machine


@pytest.fixture
def programs(old):
    """The Postgres that wrote `old`, which is older than the wheel's newest."""
    major = servers.major_of_data(Layout(Home(old.home)))
    if major in dict(servers.installed_postgres(wheels_only=True)):
        pytest.skip("needs a system Postgres of another major version than the wheel's")
    return servers.find_postgres(major)


@contextmanager
def database_of(home):
    postgres = Servers(home)
    postgres.sockets = postgres.layout.socket_folder()
    postgres.start("postgres")
    try:
        yield postgres.urls["postgres"]
    finally:
        postgres.stop("postgres", signal.SIGINT)
        remove(postgres.sockets)


def stored(machine):
    with database_of(machine.home) as url:
        return rebuild.checksums(url)


def with_pg_dump(machine, script):
    """Variables that make Relay run `script` for `pg_dump`. In it, `$real` is the real one."""
    real = servers.find_postgres(servers.major_of_data(Layout(Home(machine.home))))
    for name in ("postgres", "initdb", "pg_dump"):
        body = script if name == "pg_dump" else 'exec "$real" "$@"'
        write(machine.folder, {f"bin/{name}": f"#!/bin/sh\nreal={real / name}\n{body}\n"})
        (machine.folder / "bin" / name).chmod(0o755)
    return {"PATH": f"{machine.folder}/bin:{PATH}"}


def test_an_old_schema_is_backed_up_then_migrated_and_the_printed_command_goes_back(old, released):
    backups = old.home / "stack/backups"
    write(backups, {f"before-schema-0000{n}.dump": "" for n in "abc"})
    shown = old.relay("status", "--json")
    assert json.loads(shown.stdout)["workflows"]
    assert f"Migrated the database to schema {REVISION}" in shown.stderr
    assert "Migrated" not in old.relay("status").stderr
    backup = backups / f"before-schema-{REVISION}.dump"
    assert backup.stat().st_mode & 0o777 == 0o600
    assert sorted(file.name[14:-5] for file in backups.iterdir()) == ["0000b", "0000c", REVISION]
    back = old.json(*shlex.split(shown.stderr.split("`")[1])[1:])
    assert (Path(back["kept"]) / "PG_VERSION").exists()
    assert stored(old) == released[1]


def test_a_full_disk_stops_the_migration_and_loses_nothing(old, released):
    full = with_pg_dump(old, 'echo partial; exec "$real" "$@" > /dev/full')
    said = old.relay("status", env=full, code=1).stderr
    assert "No space left on device" in said
    assert "Nothing was migrated" in said
    assert list((old.home / "stack/backups").iterdir()) == []
    assert stored(old) == released[1]


def test_a_crash_during_the_backup_leaves_no_backup_and_the_next_start_makes_one(old):
    stuck = with_pg_dump(old, "echo partial; exec sleep 600")
    backups = old.home / "stack/backups"
    with old.start("status", env=stuck) as command:
        eventually(lambda: any(file.stat().st_size for file in backups.glob(".*")))
        old.crash()
        assert "supervisor died" in command.communicate()[1]
    assert list(backups.glob("*.dump")) == []
    assert "Migrated" in old.relay("status").stderr
    assert [file.read_bytes()[:5] for file in backups.iterdir()] == [b"PGDMP"]


def test_the_start_timeout_does_not_run_during_a_long_step(tmp_path, monkeypatch):
    layout, clock, shown = Layout(Home(tmp_path)), [0], []
    monkeypatch.setattr(control.time, "monotonic", lambda: clock[0])

    def a_minute_passes():
        clock[0] += 60
        if clock[0] == 3600:
            step.close()

    with ExitStack() as step:
        step.enter_context(layout.long_step("Backing up"))
        with pytest.raises(Unavailable, match="Too slow"):
            control.wait_until(a_minute_passes, layout, "Too slow", shown.append)
    assert 3600 < clock[0] <= 3600 + control.WAIT_SECONDS
    assert shown == ["Backing up"]


def test_a_file_that_is_no_backup_replaces_nothing(old):
    said = old.relay("runtime", "restore", DUMP, code=1).stderr
    assert "The data is as it was" in said
    assert [folder.name for folder in old.home.glob("stack/postgres*")] == ["postgres"]


def test_a_newer_schema_is_refused_and_left_alone(old):
    with database_of(old.home) as url:
        with closing(Database(url)) as database:
            database.migrate()  # every later schema builds on this one
        with psycopg.connect(url) as connection:
            connection.execute("UPDATE relay_version SET version_num = '9999'")
        before = rebuild.checksums(url)
    assert "newer Relay" in old.relay("status", code=1).stderr
    assert stored(old) == before


def test_data_of_a_postgres_that_is_gone_is_carried_over(old, released, programs):
    command = ("runtime", "upgrade-postgres")
    old.variables |= WHEELS  # hides the system's Postgres
    assert f"relay {' '.join(command)}" in old.relay("status", code=1).stderr
    assert f"relay {' '.join(command)}" in old.relay("doctor", code=1).stdout
    assert "apt install postgresql-" in old.relay(*command, code=1).stderr
    assert "the data needs" in old.relay(*command, "--old-bin", "/", code=1).stderr
    done = old.json(*command, "--old-bin", programs)
    assert done["new_major"] > done["old_major"]
    assert int((old.home / "stack/postgres/PG_VERSION").read_text()) == done["new_major"]
    assert int(Path(done["kept"], "PG_VERSION").read_text()) == done["old_major"]
    assert stored(old) == released[1]
    assert "already" in old.relay(*command).stdout


def test_a_killed_postgres_upgrade_can_be_run_again(old, released, programs):
    command = ("runtime", "upgrade-postgres", "--old-bin", programs)
    with old.start(*command, env=WHEELS) as first:
        eventually((old.home / "stack/postgres.new/postmaster.opts").exists)
        first.kill()
    old.relay(*command, env=WHEELS)
    assert stored(old) == released[1]
    assert old.json("status", env=WHEELS)["workflows"]


def test_a_copy_that_differs_is_not_used(old, programs, monkeypatch):
    load = DumpTools.load

    def load_and_alter(tools, file):
        load(tools, file)
        with psycopg.connect(tools.url) as connection:
            connection.execute("UPDATE events SET source = 'altered' WHERE cursor = 2")

    monkeypatch.setattr(DumpTools, "load", load_and_alter)
    with pytest.raises(Unavailable, match=r"differs from the original in public\.events\)"):
        rebuild.upgrade_postgres(Settings.load(old.variables | WHEELS), programs, print)
    assert [folder.name for folder in old.home.glob("stack/postgres*")] == ["postgres"]


def test_a_start_finishes_a_switch_of_folders_that_was_cut_short(old, released):
    os.rename(old.home / "stack/postgres", old.home / "stack/postgres.next")
    assert stored(old) == released[1]
