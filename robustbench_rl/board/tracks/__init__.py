"""A board's tracks. Each asks one question of its entries, and ranks them by the answer."""

from robustbench_rl.board.tracks.placing import Placing, Ranking, Rung, Track
from robustbench_rl.board.tracks.ranked import TRACKS, ranking
from robustbench_rl.board.tracks.shown import TRACK_SCORE, figure, table

__all__ = ["TRACKS", "TRACK_SCORE", "Placing", "Ranking", "Rung", "Track", "figure", "ranking", "table"]
