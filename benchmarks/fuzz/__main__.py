"""Corrupt inputs at random. Any outcome other than a result or a one-line error is a finding."""

import argparse
import faulthandler
import resource
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.fuzz.targets import TARGET_NAMES, FuzzTargets

_MAX_ADDRESS_SPACE = 3 * 2**30  # bytes
_CASE_TIMEOUT = 20  # CPU seconds; a case may have kernels to compile
_OUTCOMES = ("read", "refused", "findings")


class CaseTimeout(BaseException):
    """Not an Exception, so that the decoders' handlers do not catch it."""


def _raise_timeout(*_: object) -> None:
    raise CaseTimeout(f"the case did not finish in {_CASE_TIMEOUT} CPU seconds")


def run_fuzzer(
    targets: FuzzTargets, names: Sequence[str], duration: float, first_seed: int
) -> Counter[tuple[str, str]]:
    """Divide `duration` seconds equally among the targets `names`. Return counts by name and outcome.

    The first finding of each exception type at each source line is printed, with the flags that repeat it.
    """
    elapsed_times = dict.fromkeys(names, 0.0)
    seeds = {name: count(first_seed) for name in names}
    outcome_counts: Counter[tuple[str, str]] = Counter()
    printed_findings = set()
    while sum(elapsed_times.values()) <= duration:
        name = min(elapsed_times, key=elapsed_times.__getitem__)
        seed = next(seeds[name])
        start_time = time.monotonic()
        faulthandler.dump_traceback_later(10 * _CASE_TIMEOUT, exit=True)  # Signals do not interrupt a kernel.
        signal.setitimer(signal.ITIMER_VIRTUAL, _CASE_TIMEOUT)
        try:
            is_accepted = targets.run_case(name, np.random.default_rng(seed))
            outcome_counts[name, "read" if is_accepted else "refused"] += 1
        except (Exception, CaseTimeout) as error:
            outcome_counts[name, "findings"] += 1
            location = traceback.extract_tb(error.__traceback__)[-1]
            finding = (name, type(error), location.filename, location.lineno)
            if finding not in printed_findings:
                printed_findings.add(finding)
                print(f"--only {name} --seed {seed} --seconds 0\n{traceback.format_exc(-4)}", flush=True)
        elapsed_times[name] += time.monotonic() - start_time
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return outcome_counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="0 runs one case")
    parser.add_argument("--seed", type=int, default=0, help="of each target's first case")
    parser.add_argument("--only", nargs="+", choices=TARGET_NAMES, default=TARGET_NAMES)
    arguments = parser.parse_args()
    faulthandler.enable()
    warnings.simplefilter("error", RuntimeWarning)
    signal.signal(signal.SIGVTALRM, _raise_timeout)
    resource.setrlimit(resource.RLIMIT_AS, (_MAX_ADDRESS_SPACE, _MAX_ADDRESS_SPACE))
    with TemporaryDirectory() as temporary_directory:
        targets = FuzzTargets(Path(temporary_directory))
        outcome_counts = run_fuzzer(targets, arguments.only, arguments.seconds, arguments.seed)
    print("| Target | Read | Refused | Findings |\n|---|---|---|---|")
    for name in arguments.only:
        print(f"| {name} |", *(f"{outcome_counts[name, outcome]:,} |" for outcome in _OUTCOMES))
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")
    sys.exit(any(outcome == "findings" for _, outcome in outcome_counts))


if __name__ == "__main__":
    main()
