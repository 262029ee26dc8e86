"""What a finished search leaves: the strongest attack at each budget, and the weights that those need."""

from safetensors.torch import load
from torch import Tensor

from robustbench_rl.building.search import Bout, Search
from robustbench_rl.store.card import MemberScore, SearchStage


def findings(search: Search, *, may_underspend: bool) -> tuple[list[SearchStage], dict[str, Tensor]]:
    """With `may_underspend`, a smaller budget's winner is used as it is wherever nothing does better.

    That is not so at the largest budget, whose winner must grow to serve any larger one.
    """
    stages: list[SearchStage] = []
    prefixes: dict[Bout, str] = {}
    winners: list[Bout] = []
    for eps, entered in sorted(search.entered.items()):
        smaller = winners[-1:] if may_underspend and eps < max(search.entered) else []
        best = min([search.best(eps), *smaller], key=search.mean)
        winners.append(best)
        stages.append(
            SearchStage(
                eps=eps,
                winner=_named(best, eps),
                tensors=prefixes.setdefault(best.origin, f"{len(prefixes)}/"),
                validation_return=search.mean(best),
                members=[_score(search, each, eps) for each in dict.fromkeys([*entered, best])],
            )
        )
    saved = {prefix: search.played[origin].weights for origin, prefix in prefixes.items()}
    return stages, {prefix + name: x for prefix, each in saved.items() if each for name, x in load(each).items()}


def _named(bout: Bout, eps: float) -> str:
    return bout.spec if bout.eps == eps else f"{bout.spec}{',' if ':' in bout.spec else ':'}eps={bout.eps!r}"


def _score(search: Search, bout: Bout, eps: float) -> MemberScore:
    if (trial := search.played.get(bout)) is None:
        return MemberScore(attack=bout.spec, reason="the victim was at the floor already")
    learned_at = bout.origin.eps
    return MemberScore(
        attack=_named(bout, eps),
        learned_at=learned_at if learned_at != eps and learned_at in search.entered else None,
        validation_return=None if trial.reason else search.mean(bout),
        episodes=len(trial.returns),
        seconds=round(trial.seconds, 1),
        reason=trial.reason,
    )
