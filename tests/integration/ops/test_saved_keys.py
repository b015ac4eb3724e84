"""The keys of `relay service install`, in a real GNOME Keyring on a bus of its own."""

import plistlib
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from tempfile import TemporaryDirectory

import pytest

from relay.base.errors import Unavailable
from relay.base.files import locked
from relay.base.home import Home
from relay.base.settings import Settings
from relay.ops.autostart import managers, record, saver, service
from relay.ops.autostart.keys import SavedKeys
from relay.ops.autostart.managers import Launchd
from relay.ops.autostart.saver import KeySaver
from relay.ops.stack import control
from relay.ops.stack.layout import Layout
from tests.support.things import CLAUDE, KEY, eventually

# With no folder of services, the bus starts no keyring by itself.
BUS = """<busconfig><type>session</type><listen>unix:dir={}</listen><policy context="default">
<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""
SAVE = """
import pathlib, sys
from relay.base.home import Home
from relay.ops.autostart.keys import SavedKeys
SavedKeys(Home(pathlib.Path(sys.argv[1])), "keyring").replace({"OPENAI_API_KEY": sys.argv[2]})
"""


@contextmanager
def running(*argv):
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def logged_in():
    with running("gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets") as it:
        it.stdin.write("the user's password")
        it.stdin.close()
        yield


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


@pytest.fixture
def bus(tmp_path, monkeypatch):
    with ExitStack() as stack:
        runtime = stack.enter_context(TemporaryDirectory())
        (config := tmp_path / "bus.xml").write_text(BUS.format(runtime))
        daemon = running("dbus-daemon", f"--config-file={config}", "--print-address")
        address = stack.enter_context(daemon).stdout.readline().strip()
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", address)
        monkeypatch.setenv("XDG_RUNTIME_DIR", runtime)
        monkeypatch.setenv("HOME", str(tmp_path))
        yield


def test_keys_come_from_the_keyring_once_the_user_has_logged_in(home, bus, tmp_path, monkeypatch):
    monkeypatch.setattr(saver, "RETRY_SECONDS", 0)
    record.Installation(python="", variables={}, key_store="keyring", runner=True).write(home)
    with logged_in():
        save = [sys.executable, "-c", SAVE, home.path, KEY]
        eventually(lambda: subprocess.run(save, capture_output=True).returncode == 0)
    assert not [f for f in tmp_path.rglob("*") if f.is_file() and KEY.encode() in f.read_bytes()]

    layout = Layout(home)
    with locked(layout.supervisor_lock), closing(KeySaver(layout)) as key_saver:
        key_saver.catch_up()
        assert "without its saved keys" in layout.keys_problem()
        assert "keyring cannot be used" in layout.keys_problem()
        home.hand_over({"HUB_TOKEN": "given-meanwhile"})
        with logged_in():
            eventually(lambda: key_saver.poll() or not layout.keys_problem())
            assert home.variables() == {"OPENAI_API_KEY": KEY, "HUB_TOKEN": "given-meanwhile"}


def test_a_newer_key_wins_until_the_stack_is_taken_down(home):
    def after_a_reboot():
        home.variables_file.unlink()
        saved.synchronise()
        return home.variables()

    saved = SavedKeys(home, "file")
    saved.replace({"OPENAI_API_KEY": "installed", "RELAY_START": "1"})
    home.hand_over({"OPENAI_API_KEY": "rotated", "RELAY_START": "2"})
    assert saved.synchronise() == home.variables_digest()
    assert after_a_reboot() == {"OPENAI_API_KEY": "rotated"}
    saved.forget_latest()
    assert after_a_reboot() == {"OPENAI_API_KEY": "installed"}
    assert (record.folder_of(home) / "keys.json").stat().st_mode & 0o777 == 0o600


@pytest.fixture
def install(home, monkeypatch):
    """`relay service install` in a shell with these variables. Returns the keys that it names."""
    monkeypatch.setattr(managers.Systemd, "_run", lambda *argv: "")
    monkeypatch.setenv("RELAY_CLAUDE_BIN", CLAUDE)

    def in_shell(store=None, **variables):
        with monkeypatch.context() as shell:
            for name, value in {"RELAY_HOME": str(home.path), **variables}.items():
                shell.setenv(name, value)
            return service.install(Settings.load(), store, runner=True, notify=print)[1]

    return in_shell


def test_a_new_installation_keeps_the_stacks_keys_unless_it_was_taken_down(home, install):
    assert install(ANTHROPIC_AUTH_TOKEN=KEY) == ["ANTHROPIC_AUTH_TOKEN"]
    SavedKeys(home, "file").synchronise()  # the stack starts, and is later stopped by its manager
    home.variables_file.unlink()
    assert install(OPENAI_API_KEY="second") == ["ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"]
    SavedKeys(home, "file").synchronise()
    control.stop(Settings.load({"RELAY_HOME": str(home.path)}))
    assert install(ANTHROPIC_API_KEY="third") == ["ANTHROPIC_API_KEY"]
    assert KEY not in (record.folder_of(home) / "keys.json").read_text()


def test_a_keyring_that_does_not_answer_can_be_left_for_a_file(home, install, capsys):
    record.Installation(python="", variables={}, key_store="keyring", runner=True).write(home)
    no_keyring = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
    assert install("file", OPENAI_API_KEY=KEY, **no_keyring) == ["OPENAI_API_KEY"]
    assert "are not deleted" in capsys.readouterr().out


def test_damaged_keys_are_named_but_not_shown_and_can_be_replaced(home):
    saved = SavedKeys(home, "file")
    saved.replace({"OPENAI_API_KEY": KEY})
    file = record.folder_of(home) / "keys.json"
    file.write_bytes(damaged := file.read_bytes()[:-3])
    with pytest.raises(Unavailable, match=r"damaged\. Run `relay service install`") as raised:
        saved.synchronise()
    assert KEY not in str(raised.value)
    assert file.read_bytes() == damaged
    saved.replace({"OPENAI_API_KEY": "new"})
    saved.synchronise()
    assert home.variables() == {"OPENAI_API_KEY": "new"}


def test_the_launchd_agent_keeps_any_path_whole_and_restarts_only_a_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    argv = ("/opt/R&D/python", "/Users/é/Library/Application Support/<relay>")
    Launchd("gpt-relay-1", argv, {}).enable()
    job = plistlib.loads((tmp_path / "Library/LaunchAgents/gpt-relay-1.plist").read_bytes())
    assert (job["Label"], job["ProgramArguments"]) == ("gpt-relay-1", list(argv))
    assert job["KeepAlive"] == {"SuccessfulExit": False}
