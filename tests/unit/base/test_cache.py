import threading
from concurrent.futures import ThreadPoolExecutor

from relay.base.cache import SizedCache


def test_the_least_recently_used_go_first_and_the_newest_stays_whatever_its_size():
    cache, made = SizedCache(4, len), []
    for key in ("aa", "bb", "aa", "cc", "aa", "bb", "large", "large", "aa"):
        assert cache.get(key, lambda key=key: made.append(key) or key) == key
    assert made == ["aa", "bb", "cc", "bb", "large", "aa"]


def test_a_slow_value_is_made_once_and_holds_up_no_other():
    cache, made, started, go = SizedCache(10, len), [], threading.Event(), threading.Event()

    def slow():
        made.append(started.set())
        go.wait()
        return "slow"

    with ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(cache.get, "slow", slow) for _ in range(3)]
        started.wait()
        assert cache.get("quick", lambda: "quick") == "quick"
        go.set()
    assert ([each.result() for each in waiting], len(made)) == (["slow"] * 3, 1)
