"""People and their projects take turns at the runners."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from relay.engine import outbox, shares
from relay.engine.commits import Change, EndJob, Share, StartJob
from relay.engine.sweep import give_back
from relay.store.tables import owners
from relay.worker.features import KINDS
from relay.workflows import events, service
from tests.support.things import spec

FIX = "echo new > value.txt"


def queue(bench, *names):
    """Each name is a person's letter, a project's letter and a number."""
    bench.announce()
    for name in names:
        given = spec(executor="command").but(run_id=name, person=name[0], project=name[1])
        service.create(bench.engine, given, b"{}")


def claim(bench, offers=None):
    with bench.engine.database.autocommit() as connection:
        claimed = outbox.claim(connection, KINDS, offers or bench.worker.offers, "other")
    return claimed and claimed[0].owner


def claims(bench, offers=None):
    return list(iter(lambda: claim(bench, offers), None))


def submit_as(bench, person, task="Make the value new.", **options):
    bench.client.person = person
    return bench.submit(task, **options)


def test_people_alternate_and_so_do_the_projects_of_each(bench):
    queue(bench, "ax1", "ax2", "ax3", "ax4", "ax5", "ay1", "ay2", "bx1", "bx2", "bx3")
    assert claims(bench) == ["ax1", "bx1", "ay1", "bx2", "ax2", "bx3", "ay2", "ax3", "ax4", "ax5"]


def test_one_task_behind_a_batch_is_next_and_earns_no_credit_while_away(bench):
    queue(bench, *(f"ax{number}" for number in range(8)))
    assert [claim(bench), claim(bench)] == ["ax0", "ax1"]
    queue(bench, "bx0")
    assert [claim(bench) for _ in range(4)] == ["bx0", "ax2", "ax3", "ax4"]
    queue(bench, "bx1", "bx2")
    assert claims(bench) == ["bx1", "ax5", "bx2", "ax6", "ax7"]


def test_a_stream_of_newcomers_starves_nobody(bench):
    queue(bench, "ax0", "ax1")
    claim(bench)
    bench.sql("UPDATE turns SET taken_at = taken_at - interval '61 minutes'")
    queue(bench, "bx0", "ay0")
    assert claim(bench) == "ax1"


def test_workers_that_claim_at_once_serve_everybody(bench):
    queue(bench, *(f"{person}x{number}" for person in "abcd" for number in range(4)))
    with ThreadPoolExecutor(4) as pool:
        for number in range(4):
            taken = pool.map(lambda _: claim(bench), range(4))
            assert sorted(taken) == [f"{person}x{number}" for person in "abcd"]


def test_a_worker_that_freezes_in_its_claim_stops_nobody(bench):
    queue(bench, "ax0", "ax1")
    with bench.engine.database.begin() as frozen:
        outbox.claim(frozen, KINDS, bench.worker.offers, "frozen")
        assert claim(bench) == "ax1"


def test_checks_and_follow_ups_go_before_the_rest_of_the_batch(bench):
    bench.agent.steps = ["echo wrong > value.txt", FIX]
    first, *rest = (bench.submit(f"Task {number}", deliver="patch") for number in range(3))
    while bench.workflows()[first] != "COMPLETED":
        assert bench.worker.work(KINDS)
    assert len(bench.client.workflow(first)["attempts"]) == 2
    assert [bench.workflows()[each] for each in rest] == ["WAITING_FOR_EXECUTOR"] * 2


def test_an_interrupted_attempt_needs_no_second_turn(bench):
    queue(bench, "ax0", "bx0", "bx1")
    give_back(bench.engine, bench.claim())
    resumed = bench.claim()
    assert resumed.owner == "ax0"
    facts = {"executor": "command", "version": "1", "runner": "r", "sandbox": "none"}
    bench.engine.report(resumed, events.ExecutorStarted(**facts))
    bench.engine.request("ax0", events.Paused(by="a"))
    bench.engine.request("ax0", events.Resumed(by="a"))
    assert claims(bench) == ["ax0", "bx0", "bx1"]


def test_racers_use_their_owners_turns_and_keep_the_place_of_their_race(bench):
    race = submit_as(bench, "a", race=2)
    later, first, second = (submit_as(bench, person) for person in "abb")
    assert bench.worker.work(KINDS)  # starts the racers
    one, two = (racer["run_id"] for racer in bench.client.workflow(race)["racers"])
    assert claims(bench) == [one, first, two, second, later]


@pytest.mark.parametrize("seed", range(8))
def test_places_in_line_are_the_order_of_the_claims(bench, seed):
    """Whatever came before: arrivals, cancellations, and claims by workers of every kind."""
    chance, names = random.Random(seed), [f"job-{number}" for number in range(60)]
    every_offer = [["x"], ["y"], ["x", "y"]]
    with bench.engine.database.begin() as connection:
        connection.execute(owners.insert(), [{"id": name} for name in names])
    for number, name in enumerate(names):
        share = Share(chance.choice("aaabbcd"), chance.choice("pppqr"))
        delay = chance.choice([0] * 9 + [3600])
        has_share = not delay and chance.random() < 0.9
        needs = tuple(chance.choice(every_offer))
        bench.commit(
            Change(name, job=StartJob("attempt", needs, delay, share if has_share else None))
        )
        if chance.random() < 0.25:
            claim(bench, chance.choice(every_offer))
        if chance.random() < 0.05:
            bench.commit(Change(chance.choice(names[: number + 1]), job=EndJob()))
    for offers in (chance.choice(every_offer[:2]), ["x", "y"])[seed % 2 :]:
        with bench.engine.database.autocommit() as connection:
            places = shares.places(connection, offers, names)
        assert len(places) > 3
        assert places == {owner: place for place, owner in enumerate(claims(bench, offers), 1)}
