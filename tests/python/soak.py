"""Runs many cases of the properties in `properties/`, and reports each failure."""

import argparse
import itertools
import re
import secrets
import sys
import time

from properties import runner


def cases(seed, pattern):
    """Rounds without end. Tracing is too slow for a case of each operator in every round."""
    chosen = {name: p for name, p in runner.PROPERTIES.items() if re.search(pattern, name)}
    traced = itertools.cycle([name for name, p in chosen.items() if p.share == 0])
    numbers = itertools.count()
    while chosen:
        names = [name for name, p in chosen.items() for _ in range(p.share)]
        for name in [*names, *itertools.islice(traced, 4)]:
            yield name, f"{seed}.{next(numbers)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--only", default="", help="a regular expression, such as 'gradient/'")
    parser.add_argument("--case", nargs=2, metavar=("NAME", "SEED"), help="repeat one case")
    options = parser.parse_args()

    with runner.settings():
        if options.case:
            return runner.run_case(*options.case)
        print(f"seed {options.seed}", flush=True)
        deadline, done, failures = time.monotonic() + options.seconds, 0, 0
        for name, seed in itertools.islice(cases(options.seed, options.only), options.cases):
            if time.monotonic() > deadline:
                break
            try:
                runner.run_case(name, seed)
            except AssertionError as error:
                failures += 1
                print(error, flush=True)
            done += 1
            if done % 50_000 == 0:
                print(f"{done:,} cases so far", flush=True)
    print(f"{done:,} cases, {failures} failed")
    return int(failures > 0 or done == 0)


if __name__ == "__main__":
    sys.exit(main())
