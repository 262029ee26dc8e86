"""The course of an ensemble's search: which bouts it plays, and what it makes of them. Nothing is played here.

It is a function of the bouts' outcomes alone. It runs from its start until it lacks one, and then runs again once that
has been played. So neither an interruption nor the order in which workers finish changes what it finds.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from decimal import ROUND_DOWN, Context
from itertools import pairwise
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from robustbench_rl.errors import Unsupported
from robustbench_rl.estimates import Estimate
from robustbench_rl.files import digest
from robustbench_rl.plugin import Ensemble
from robustbench_rl.store import limits

SCOUTS_SHARE = 1 / 16  # of the first budget: the least that a scout goes down to
DOUBLINGS, HALVINGS = 10, 6  # the most, beyond the given budgets
LARGEST = 1e6  # no bundled attack takes a larger budget
NOTHING_LEFT = 0.01  # of the return at stake. A victim that keeps no more is spared the remaining attacks
PROMISE = 0.05  # of the return at stake: the further harm for which it is worth training beyond those budgets
ROUNDS, PAYS = 3, 0.02  # a winner trains on again if it has just taken this much more of the return at stake
BISECTIONS = 4
PUSHES, PUSH = 4, 0.9  # the most tries below the breaking point, each at this share of it


class Bout(NamedTuple):
    """One attack's validation episodes at one budget, after any training. With no spec, the victim is left alone."""

    spec: str = ""
    eps: float = 0.0
    source: "Bout | None" = None
    """The bout whose weights it takes."""
    trains_on: bool = False

    @property
    def key(self) -> str:
        return digest(repr(self))

    @property
    def origin(self) -> "Bout":
        """The bout that made the weights which it plays with."""
        return self.source if self.source and not self.trains_on else self

    @property
    def member(self) -> str:
        """The spec under which those weights were first trained."""
        return self.source.member if self.source else self.spec


class Trial(BaseModel):
    """What came of a bout."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    returns: list[float] = []
    """The victim's."""
    steps: int = 0
    """Those of its training or, for the bout with no attack, of its episodes."""
    seconds: float = 0.0
    reason: str | None = None
    """Why it does not suit the victim."""
    weights: bytes = b""
    """Any that it trained, as safetensors."""


class Lacking(Exception):
    """The search needs the first of these bouts next, and may well need the others."""

    def __init__(self, bouts: Iterable[Bout]) -> None:
        self.bouts = [*dict.fromkeys(bouts)]


def _rounded(eps: float, digits: int) -> float:
    return float(Context(digits, ROUND_DOWN).create_decimal(repr(eps)))


class Search:
    def __init__(
        self,
        ensemble: Ensemble,
        trained: Collection[str],
        eps: float,
        lowest: float | None,
        trials: Mapping[str, Trial],
    ) -> None:
        """`trained` are the members that have weights, and `eps` serves an ensemble with no budgets of its own."""
        self._ensemble, self._trained, self._lowest, self._trials = ensemble, trained, lowest, trials
        self._budgets = [*ensemble.budgets] or [eps]
        self._scouts = [Bout(spec, SCOUTS_SHARE * self._budgets[0]) for spec in ensemble.scouts]
        self._ahead = [*self._scouts, *(Bout(spec, each) for each in self._budgets for spec in ensemble.members)]
        self.played: dict[Bout, Trial] = {}
        """The bouts that count."""
        self.entered = defaultdict[float, list[Bout]](list)
        """By budget. Those that follow one which reaches the floor are not played."""

    def run(self) -> None:
        """This raises `Lacking` until every bout that counts has been played."""
        clean = Estimate(self._trial(Bout()).returns).mean
        self._half = limits.half(clean, self._lowest)
        self._floor = -math.inf if self._lowest is None else limits.keeping(NOTHING_LEFT, clean, self._lowest)
        self._stake = limits.stake(clean, self._lowest)
        self._scouts = [each for each in self._scouts if not self._trial(each).reason]
        top = self._climb()
        self._ahead = []
        if not self._ensemble.budgets:
            return
        if self._stake:
            self._go_above(top)
        self._descend()
        self._bisect()
        self._push()
        self._ascend()

    @property
    def breaking_point(self) -> float | None:
        return min(filter(self._breaks, self.entered), default=None) if self._ensemble.budgets else None

    @property
    def summary(self) -> str:
        if not self._ensemble.budgets:
            return f"  The strongest is {self.best(self._budgets[0]).spec}."
        if self.breaking_point is None:
            return f"  On validation seeds, the victim did not break at budgets up to {max(self.entered):g}."
        return f"  On validation seeds, the victim breaks at {self.breaking_point:g}."

    def best(self, eps: float) -> Bout:
        if not (scored := [each for each in self.entered[eps] if each in self.played and not self.played[each].reason]):
            raise Unsupported("; ".join(dict.fromkeys(str(self.played[each].reason) for each in self.entered[eps])))
        return min(scored, key=self.mean)

    def mean(self, bout: Bout) -> float:
        return Estimate(self._trial(bout).returns).mean

    def _climb(self) -> float:
        below: list[Bout] = []
        for eps in self._budgets:
            below = [self._contest(eps, below, fresh=True)]
            if self.mean(below[0]) <= self._floor:
                break
        return eps

    def _go_above(self, eps: float) -> None:
        """Double the budget until the victim breaks. Members train only where a look further up promises more harm."""
        for _ in range(DOUBLINGS):
            if 8 * eps > LARGEST or any(map(self._breaks, self.entered)):
                return
            below, eps = self.best(eps), 2 * eps
            looks = self._entries(4 * eps, [below], fresh=False)
            further = min((self.mean(each) for each in looks if not self._trial(each).reason), default=math.inf)
            self._contest(eps, [below], fresh=further < self.mean(below) - PROMISE * self._stake)

    def _descend(self) -> None:
        """Each budget's winner is tried at the next one down, and the budget is halved until the victim holds."""
        eps, *lower = sorted(self.entered, reverse=True)
        for below in lower:
            before = self.best(below)
            if (best := self._enter(below, [self._moved(each, below) for each in self._movable(eps)])) != before:
                self._train_on(best)
            eps = below
        for _ in range(HALVINGS):
            if self._breaks(eps):
                self._contest(eps / 2, self._movable(eps), fresh=True)
                eps /= 2

    def _bisect(self) -> None:
        """Between the budgets that hold and break. A winner trains on halfway, where other budgets will use it."""
        for count in range(BISECTIONS):
            high = min(filter(self._breaks, self.entered), default=0)
            if not (low := max((eps for eps in self.entered if eps < high), default=0)):
                return
            eps = _rounded(math.sqrt(low * high), 3 if count else 2)
            carried = *self._movable(high), self.best(low), *self._scouts
            best = self._enter(eps, [self._moved(each, eps) for each in carried])
            if not count:
                self._train_on(best)

    def _push(self) -> None:
        """The winner at the breaking point trains on at a smaller budget, for as long as it then wins there."""
        for _ in range(PUSHES):
            high = self.breaking_point
            if not high or not (spec := self._ensemble.training_on.get(self.best(high).member)):
                return
            eps = _rounded(PUSH * high, 3)
            self._enter(eps, [Bout(spec, eps, self.best(high).origin, trains_on=True)])
            if self.breaking_point == high:
                return

    def _ascend(self) -> None:
        """Each budget's winner is tried at the next one up, and trains on if that is one of the given budgets."""
        for below, eps in pairwise(sorted(self.entered)):
            before = self.best(eps)
            if self._enter(eps, [self._moved(self.best(below), eps)]) != before and eps in self._budgets:
                self._train_on(self.best(eps))

    def _breaks(self, eps: float) -> bool:
        """By a standard error, so that other seeds are likely to confirm it."""
        returns = Estimate(self._trial(self.best(eps)).returns)
        return returns.mean + returns.error < self._half

    def _moved(self, bout: Bout, eps: float) -> Bout:
        """The same attack, with any weights, at another budget."""
        weighted = bout.member in self._trained and eps != bout.origin.eps
        return Bout(bout.spec, eps, bout.origin) if weighted else bout.origin._replace(eps=eps)

    def _movable(self, eps: float) -> list[Bout]:
        """A budget's winner, if it can be held to a smaller one."""
        best = self.best(eps)
        return [best] if best.member in self._ensemble.training_on or best.member not in self._trained else []

    def _contest(self, eps: float, carried: list[Bout], *, fresh: bool) -> Bout:
        best = self._enter(eps, self._entries(eps, carried, fresh=fresh))
        return self._train_on(best) if fresh else best

    def _entries(self, eps: float, carried: list[Bout], *, fresh: bool) -> list[Bout]:
        """Attacks that were trained elsewhere, and then the members. `fresh` includes those that must train."""
        moved = [self._moved(each, eps) for each in (*carried, *self._scouts)]
        return moved + [Bout(spec, eps) for spec in self._ensemble.members if fresh or spec not in self._trained]

    def _train_on(self, best: Bout) -> Bout:
        """Again and again, while that pays."""
        for _ in range(ROUNDS):
            if not (spec := self._ensemble.training_on.get(best.member)):
                break
            before, best = best, self._enter(best.eps, [Bout(spec, best.eps, best.origin, trains_on=True)])
            if self.mean(best) >= self.mean(before) - PAYS * self._stake:
                break
        return best

    def _enter(self, eps: float, bouts: list[Bout]) -> Bout:
        """Play them in order, until one reaches the floor. Return the best at this budget so far."""
        entered = self.entered[eps] = [*dict.fromkeys([*self.entered[eps], *bouts])]
        for place, bout in enumerate(entered):
            if not self._trial(bout, entered[place:]).reason and self.mean(bout) <= self._floor:
                break
        return self.best(eps)

    def _trial(self, bout: Bout, following: Iterable[Bout] = ()) -> Trial:
        if bout.key not in self._trials:
            raise Lacking(each for each in (bout, *following, *self._ahead) if each.key not in self._trials)
        return self.played.setdefault(bout, self._trials[bout.key])
