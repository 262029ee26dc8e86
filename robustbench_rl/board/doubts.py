"""Reasons to doubt a score that show only beside other scores (after AutoAttack's checks, Croce and Hein 2020).

Each is a one-sided test. Their level is shared out, so that a sound table raises any doubt at most 5% of the time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from robustbench_rl.estimates import LEVEL, Estimate
from robustbench_rl.grouping import grouped
from robustbench_rl.registry.specs import without
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.rounding import rounded_down
from robustbench_rl.store.schema import Result


@dataclass(frozen=True)
class Doubt:
    result: Result
    name: str
    detail: str


def doubts(results: Sequence[Result]) -> list[Doubt]:
    """Certificates among the results are compared with the attacks on the same victim."""
    scored = (result for result in results if result.returns and len(result.returns) > 1)
    victims = grouped(scored, lambda result: (result.environment, result.protocol, result.victim_identity))
    tests = [test for group in victims.values() for test in _tests(group)]
    return [doubt for doubt, excess in tests if excess.is_positive(LEVEL / len(tests))]


def _tests(results: list[Result]) -> Iterator[tuple[Doubt, Estimate]]:
    """Each possible doubt, with per-episode values whose mean is positive if it is real."""
    runs = [result for result in results if not isinstance(result, Certificate)]
    # Two live objects of one name need not be the same object.
    covered = [r for r in runs if r.threat.certifiable and not r.provenance.live]
    for certificate in (result for result in results if isinstance(result, Certificate) and covered):
        curve = certificate.curve(certificate.returns or [])
        for one in covered:
            if (bound := curve.mean(one.threat.eps or 0)) is not None:
                detail = f"its mean lies below the certified {rounded_down(bound)}, which points to a bug"
                yield Doubt(one, "below-certificate", detail), Estimate([bound - value for value in one.returns or []])

    sized = [result for result in runs if result.threat.eps is not None]
    for rivals in grouped(sized, lambda r: (r.seed, r.threat.model, r.threat.eps)).values():
        for other in (rival for rival in rivals if not rival.threat.adaptive):
            detail = f"{other.attack} does more harm, so this attack is not finding the worst case"
            for one in (rival for rival in rivals if rival.threat.adaptive):
                yield Doubt(one, "random-beats-adaptive", detail), _paired(one, other)

    for sweep in grouped(
        sized, lambda r: (r.seed, r.threat.model, without(r.attack, "eps"), "eps=-" in r.attack)
    ).values():
        lowest, *larger = sorted(sweep, key=lambda result: result.threat.eps or 0)
        for one in larger:  # each against the most harmful of the smaller ones
            if one.threat.eps != lowest.threat.eps:
                detail = f"the smaller {lowest.attack} does more harm"
                yield Doubt(one, "return-rises-with-eps", detail), _paired(one, lowest)
            lowest = min(lowest, one, key=lambda result: result.mean or 0)


def _paired(one: Result, other: Result) -> Estimate:
    return Estimate(one.returns or []).minus(Estimate(other.returns or []))
