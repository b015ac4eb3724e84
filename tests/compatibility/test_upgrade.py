"""What users stored with an earlier release opens, whole, in this one. See README.md."""

import json
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from tests.compatibility.installation import ROOT, upgraded
from tests.support import watch
from tests.support.things import contents, eventually, git

RELEASES = sorted(dump.parent for dump in Path(__file__).parent.glob("releases/*/dump.sql"))
ENDED = {"COMPLETED", "FAILED", "CANCELLED"}
DELEGATE = """
import json, sys, relay
request = json.loads(sys.argv[1])
with relay.Client.connect() as client:
    print(client.delegate(request["task"], sys.argv[2], relay.Options(**request["options"])))
"""


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def old(request, tmp_path):
    with upgraded(request.param, tmp_path) as installation:
        yield installation


def differences(recorded, now, place):
    """Where a recorded value is missing or has changed. An object may have gained fields."""
    if isinstance(recorded, dict) and isinstance(now, dict):
        for key, value in recorded.items():
            if key in now:
                yield from differences(value, now[key], f"{place}.{key}")
            else:
                yield f"{place}.{key} is missing"
    elif isinstance(recorded, list) and isinstance(now, list) and len(recorded) == len(now):
        for index, pair in enumerate(zip(recorded, now, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif recorded != now or isinstance(recorded, bool) != isinstance(now, bool):
        yield f"{place} was {recorded!r:.300}, and is {now!r:.300}"


def command_differences(old, views):
    for view in views:
        now = old.json(*view["argv"], code=view.get("code", 0))
        yield from differences(view["shows"], now, f"`relay {' '.join(view['argv'])}`")


def route_differences(port, views):
    for view in views:
        with watch.request(port, view["route"]) as response:
            body, is_json = response.read(), "json" in response.headers["content-type"]
        now = [response.status, json.loads(body) if is_json else body.decode()]
        yield from differences([view["status"], view["shows"]], now, view["route"])


def status(old):
    """Without what each thing waits for, which changes while nothing is stepped."""
    found = old.json("status", "--limit", "1000")
    for each in (*found["workflows"], *found["runs"]):
        del each["waiting_for"]
    return found | {"system_jobs": None}


def user_files(old):
    files = contents(old.files).items()
    return {name: data.decode() for name, (data, _) in files if not name.startswith("home/")}


def test_every_view_shows_what_it_showed(old):
    views = old.recorded("views.jsonl")
    old.sql("UPDATE runners SET seen_at = now() - interval '1 hour'")  # it is listed for a day
    assert list(command_differences(old, [view for view in views if "argv" in view])) == []
    with old.watch() as port:
        assert list(route_differences(port, [view for view in views if "route" in view])) == []
        found = status(old)
        for kind, entries in (("workflows", found["workflows"]), ("reviews", found["runs"])):
            for entry in entries:
                assert entry["run_id"] in watch.get(port, f"/ui/{kind}/{entry['run_id']}")


def test_every_receipt_holds_until_it_is_tampered_with(old, tmp_path):
    audits = old.recorded("audits.jsonl")
    for audit in audits:
        now = old.json(*audit["argv"], code=audit["code"])
        # A later release may check more, but never less.
        lost = [f for f in audit["shows"].pop("findings", []) if f not in now["findings"]]
        assert (lost, list(differences(audit["shows"], now, audit["argv"][1]))) == ([], [])

    def failures(target):
        return {f["name"] for f in old.json("verify", target, code=1)["findings"] if not f["ok"]}

    views = {view.get("route"): view["shows"] for view in old.recorded("views.jsonl")}
    receipt = views["/workflows/W-applied"]["receipt"]
    run_id, saved = receipt["run_id"], tmp_path / "receipt.json"
    saved.write_text(json.dumps(receipt))
    assert old.json("verify", saved)["ok"]
    saved.write_text(json.dumps(receipt | {"tokens": receipt["tokens"] + 1}))
    assert "seal" in failures(saved)
    old.sql(f"UPDATE artifacts SET data = 'forged' WHERE sha256 = '{receipt['patch_sha256']}'")
    assert "patch" in failures(run_id)


def test_old_results_are_searched_but_only_open_work_is_in_the_inbox(old):
    inbox = old.json("inbox", "--all", "--limit", "1000")
    assert (inbox["ready"]["total"], inbox["finished"]["total"]) == (0, 0)
    kinds = {entry["kind"] for entry in inbox["needs_you"]["entries"]}
    assert kinds - {"trigger"} == {"attention", "paused"}  # no control worker serves its triggers
    listed = old.json("list", "--all", "--limit", "1000")["workflows"]
    assert len(listed) < len(status(old)["workflows"])  # which has the nodes too
    wanted = next(each for each in listed if each["changed_files"] and each["delivery"])
    words = (wanted["objective"].upper()[:100], wanted["changed_files"][0])
    assert wanted in old.json("list", "--all", *words)["workflows"]


def test_a_request_under_a_used_key_starts_nothing(old):
    before, repeats = status(old), old.facts["repeats"]
    for request in repeats["delegated"]:
        run_id = old.python(DELEGATE, json.dumps(request), ROOT / "project").strip()
        assert run_id == request["run_id"]
    assert list(command_differences(old, repeats["commands"])) == []
    assert status(old) == before


def test_the_open_work_is_finished(old):
    plan = tomllib.loads(old.read("open_work.toml"))
    before, files = status(old), user_files(old)
    known = {workflow["run_id"]: workflow["state"] for workflow in before["workflows"]}
    asked = {entry["workflow_run_id"]: entry["attention_id"] for entry in before["attention"]}

    for name in plan["remove"]:
        (old.files / name).unlink()
    old.variables["RELAY_CAPABILITIES"] = plan["capabilities"]
    # The default. A runner that takes more than a lease to start is reported as missing.
    old.variables["RELAY_LEASE_SECONDS"] = "15"
    old.relay("up")
    for run_id, argv in plan["answers"].items():
        old.relay(*(asked[run_id] if word == "ATTENTION" else word for word in argv))

    def settled():
        """Also once something new asks for a person, so that a failure shows its reason."""
        now = status(old)
        workflows, runs = now["workflows"], now["runs"]
        assert [a for a in now["attention"] if a["attention_id"] not in asked.values()] == []
        return (
            len(workflows) >= len(known) + len(plan["started_by"])
            and all(workflow["state"] in ENDED for workflow in workflows)
            and not any(run["status"] in ("queued", "running") for run in runs)
        )

    eventually(settled, 180)
    old.relay("service", "once")  # looks at every trigger, and waits for notices and pull requests

    after = status(old)
    now = {workflow["run_id"]: workflow["state"] for workflow in after["workflows"]}
    finished = [run_id for run_id in now if known.get(run_id) not in ENDED]
    assert now == known | dict.fromkeys(finished, "COMPLETED")
    assert after["attention"] == []
    shown = {run_id: old.json("watch", run_id)["workflow"] for run_id in finished}
    triggers = [shown[run_id]["trigger"] for run_id in now if run_id not in known]
    assert sorted(triggers) == plan["started_by"]
    ended = {run["run_id"]: run["status"] for run in after["runs"]}
    assert {name: ended[old.facts["runs"][name]] for name in plan["runs"]} == plan["runs"]
    assert len(ended) == len(before["runs"])
    for run_id in finished:
        assert old.json("verify", run_id)["ok"]

    written = user_files(old)
    sent, notices = files.pop("notices.jsonl"), written.pop("notices.jsonl")
    assert written == files | plan["files"]
    assert notices.startswith(sent)
    told = Counter(json.loads(line)["id"] for line in notices.splitlines())
    owed = [*plan["notices"], *(run_id for run_id in finished if not shown[run_id]["graph_id"])]
    assert {told[run_id] for run_id in owed} == set(told.values()) == {1}
    for pull, branch in zip(old.hub.pulls.values(), plan["pull_requests"], strict=True):
        assert pull["head"]["ref"] == branch
        assert git(old.hub.origin, "rev-parse", f"{branch}^") == pull["base"]["sha"]
    heard = json.dumps([request["body"] for request in old.model.requests])
    assert [words for words in plan["heard_by_agent"] if words not in heard] == []
