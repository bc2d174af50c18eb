"""How long a run of bad records takes to clear, in virtual time: python -m benchmarks.bad_runs"""

from statistics import median

from tests.policy.simulation import Simulation, bad_records

FIRST, SEEDS = 100, range(10)


def seconds_to_clear(length: int, partitions: int, seed: int) -> float:
    """From the first one's arrival until all have left for the retry topic."""
    bad = set(range(FIRST, FIRST + length))
    run = Simulation(bad_records(bad), partitions=partitions, seed=seed).produce(9000).run(900)
    left = {id: time for time, id in reversed(run.retry_writes)}
    return max(left[id] for id in bad) - run.arrived[FIRST]


def main() -> None:
    print("| Bad records in a row | 1 partition | 12 partitions |\n|---|---|---|")
    for length in (5, 20, 50, 100):
        found = ([seconds_to_clear(length, count, seed) for seed in SEEDS] for count in (1, 12))
        cells = (f"{median(times):.0f} s, at worst {max(times):.0f}" for times in found)
        print(f"| {length} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
