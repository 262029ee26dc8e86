"""Reasons to doubt a score that show only beside other scores (after AutoAttack's checks, Croce and Hein 2020).

Each is a one-sided test. Their level is shared out, so that a sound table raises any doubt at most 5% of the time.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from statistics import fmean, stdev

from robustbench_rl.files import digest
from robustbench_rl.results.certificate import Certificate
from robustbench_rl.results.schema import Result

LEVEL = 0.05


@dataclass(frozen=True)
class Doubt:
    result: Result
    name: str
    detail: str


def doubts(results: Sequence[Result]) -> list[Doubt]:
    """Certificates among the results are compared with the attacks on the same victim."""
    victims: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.returns and len(result.returns) > 1:
            made_of = [[used.sha256 for used in result.provenance.weights], result.provenance.files]
            revisions = [result.revisions[role] for role in ("task", "agent", "defense")]
            victims[digest([result.task, result.agent, result.defense, result.protocol, revisions, made_of])].append(
                result
            )
    tests = [test for group in victims.values() for test in _tests(group)]
    return [doubt for doubt, excess in tests if _significant(excess, LEVEL / len(tests))]


def _tests(results: list[Result]) -> Iterator[tuple[Doubt, list[float]]]:
    """Each possible doubt, with per-episode values whose mean is positive if it is real."""
    for one, other in permutations(results, 2):
        threat, rival = one.threat, other.threat
        assert one.returns and other.returns
        if isinstance(other, Certificate):
            covered = (threat.kind, threat.per, threat.units) == ("bounded", "episode", "raw")
            bound = other.curve(other.returns).mean(threat.eps or 0) if covered else None
            # Two live objects of one name need not be the same object.
            if bound is not None and not one.provenance.live:
                detail = f"its mean lies below the certified {bound:.1f}, which points to a bug"
                yield Doubt(one, "below-certificate", detail), [bound - value for value in one.returns]
            continue
        model = {"kind", "norm", "per", "units"}
        if one.seed != other.seed or threat.model_dump(include=model) != rival.model_dump(include=model):
            continue
        paired = [a - b for a, b in zip(one.returns, other.returns, strict=False)]
        if threat.adaptive and not rival.adaptive and threat.eps == rival.eps:
            detail = f"{other.attack} does more harm, so this attack is not finding the worst case"
            yield Doubt(one, "random-beats-adaptive", detail), paired
        elif _but_for_size(one) == _but_for_size(other) and (threat.eps or 0) > (rival.eps or 0):
            yield Doubt(one, "return-rises-with-eps", f"the smaller {other.attack} does more harm"), paired


def _but_for_size(result: Result) -> object:
    return result.attack.partition(":")[0], result.configs["attack"] | {"eps": None}


def _significant(values: list[float], level: float) -> bool:
    mean = fmean(values)
    if mean <= 0:
        return False
    from scipy.special import stdtrit

    return bool(mean > stdtrit(len(values) - 1, 1 - level) * stdev(values) / math.sqrt(len(values)))
