"""The track that rests on certificates."""

from statistics import fmean

from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Entry, Replicate, Score
from robustbench_rl.board.flags import SEEDS_LEFT_OUT, doubts_of
from robustbench_rl.board.tracks.placing import Placing
from robustbench_rl.board.units import estimate
from robustbench_rl.estimates import Estimate
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.limits import score_limits

CONFIDENCE = 0.95
TOO_FAR = "no median is certified at this radius; that takes more episodes, or a larger σ"


def certified(board: Board, entry: Entry) -> Placing | None:
    """Each seed's bounds are its own. With several seeds, the score is their mean, and its interval is over them."""
    if not (board.lists.radii and any(victim.certificates for victim in entry.victims)):
        return None
    chosen = {victim: found for victim in entry.victims if (found := _certificate(victim))}
    if not chosen:
        return Placing(entry, [], 0, reason=f"it has no certificate at a confidence of {CONFIDENCE:.0%} or more")
    results, part = [*chosen.values()], entry.only([*chosen])
    bounds, limits = [_bounds(each, board.lists.radii) for each in results], score_limits(results[0])
    raised = doubts_of(board, results)
    curve = []
    for radius, column in zip(board.lists.radii, zip(*bounds, strict=True), strict=True):
        bound = None if None in column else Estimate(column, limits=limits)
        curve.append(Score(f"radius {radius:g}", bound, results, raised, None if bound else TOO_FAR, x=radius))
    left_out = [SEEDS_LEFT_OUT] * (len(chosen) < len(entry.victims))
    placing = Placing(entry, curve, len(chosen), doubts=[*raised, *left_out])
    placing.clean = part.pooled([estimate([each]) for each in results])
    if gap := next((rung for rung in curve if rung.reason), None):
        placing.reason = f"{gap.name}: {gap.reason}"
    else:
        placing.score = Estimate([fmean(value or 0 for value in row) for row in bounds], limits=limits)
    return placing


def _certificate(victim: Replicate) -> Certificate | None:
    """Chosen without a look at its bounds: of those with the most episodes, the one with the usual terms."""
    usable = (each for each in victim.certificates if each.returns and each.confidence >= CONFIDENCE)
    return max(usable, key=lambda c: (c.episodes, -c.seed, c.band == "order", -c.confidence, c.band), default=None)


def _bounds(certificate: Certificate, radii: list[float]) -> list[float | None]:
    """In the board's unit: of the mean or, where returns have no floor, of the median."""
    curve = certificate.curve(certificate.returns or [])
    found = map(curve.median if certificate.min_return is None else curve.mean, radii)
    scaled = bool(certificate.provenance.references)
    return [certificate.normalized(bound) if scaled and bound is not None else bound for bound in found]
