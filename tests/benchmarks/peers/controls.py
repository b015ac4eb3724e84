"""The workflows of `peers` with 1, 2 and 4 control workers, in interleaved rounds."""

from collections import defaultdict

from tests.benchmarks.peers import on_relay
from tests.benchmarks.peers.track import alone, cpu_text, medians, new_track, one_round

COUNTS, ROUNDS = (1, 2, 4), 3


def main():
    rounds = defaultdict(list)
    with new_track() as track:
        submit = on_relay.set_up(track, controls=max(COUNTS))
        controls = [process for process in track.started if process.label == "control"]
        for count in COUNTS * ROUNDS:
            with alone(
                running := [p for p in track.started if p not in controls[count:]], controls
            ):
                rounds[count].append(one_round(track, submit, running))
    for count in COUNTS:
        found = medians(rounds[count])
        print(f"{count} control workers: {found['rate']:5.1f} a second  {cpu_text(found)}")


if __name__ == "__main__":
    main()
