"""Who gets a message for a job, and how many."""

import kombu

from relay.engine import routing, runners
from relay.engine.doorbell import ENOUGH, TRANSPORT_OPTIONS, broker_url
from relay.engine.sweep import sweep
from relay.workflows import service
from tests.support.things import spec


def announce(bench, *names, **changes):
    own = bench.announce()
    bench.sql("DELETE FROM runners WHERE name = %s", own.name)
    with bench.engine.database.begin() as connection:
        for name in names:
            runner = own.but(name=name, queue=routing.runner_queue(name), **changes)
            runners.announce(connection, runner)
    bench.sql("UPDATE runners SET seen_at = now() + interval '1 hour'")


def submit(bench, count=1):
    for number in range(count):
        service.create(bench.engine, spec(executor="command").but(run_id=f"W-{number}"), b"{}")


def messages(bench):
    keys = bench.redis.keys("relay:runner.*")
    return {key.decode().removeprefix("relay:runner."): bench.redis.llen(key) for key in keys}


def test_kombu_reads_each_message_as_a_task_of_its_own(bench):
    bench.engine.doorbell.ring("attempt", ["one", "two", "one"])
    url, options = broker_url(bench.settings.redis_url), TRANSPORT_OPTIONS
    with kombu.Connection(url, transport_options=options) as connection:
        read = [connection.default_channel.basic_get(queue) for queue in ("one", "one", "two")]
        for message in read:
            assert (message.headers["task"], message.payload) == ("relay.attempt", [[], {}, {}])
            message.ack()
    assert len({each.headers["id"] for each in read} & {each.delivery_tag for each in read}) == 3


def test_a_queue_that_nobody_reads_stops_growing(bench):
    for _ in range(ENOUGH + 3):
        bench.engine.doorbell.ring("attempt", ["runner.busy"])
    bench.engine.doorbell.ring("attempt", ["runner.large"] * 50)
    assert messages(bench) == {"busy": ENOUGH, "large": 50}


def test_a_step_rings_four_runners_that_fit_and_the_sweep_the_rest(bench):
    announce(bench, *"abcdef")
    announce(bench, "draining", draining=True)
    announce(bench, "unfit", executors=())
    submit(bench)
    assert list(messages(bench).values()) == [1] * 4
    sweep(bench.engine)
    assert messages(bench) == dict.fromkeys("abcdef", 1)


def test_the_sweep_shares_the_jobs_among_the_runners_up_to_their_slots(bench):
    announce(bench, "small", slots=1)
    announce(bench, "large", "larger", slots=50)
    submit(bench, 6)
    bench.redis.flushall()
    sweep(bench.engine)
    assert messages(bench) == {"small": 1, "large": 2, "larger": 2}
