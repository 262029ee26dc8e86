"""A board's tracks. Each asks one question of an entry, and answers it with a score."""

from robustbench_rl.board.tracks import attacked, proved
from robustbench_rl.board.tracks.placing import Placing, Track

__all__ = ["RANKED_TRACKS", "TRACKS", "Placing", "Track"]

_ALL = (
    Track(
        "adversary",
        "How much is kept under the worst attack that we can find?",
        "The score is the mean, over the task's ladder of budgets, of the lowest score at or below each budget.",
        attacked.adversary,
    ),
    Track(
        "noise",
        "How much is kept when sensors are faulty, with no adversary?",
        "The score is the mean over the task's list of faults, such as noise, a bias, and late or lost readings.",
        attacked.noise,
    ),
    Track(
        "certified",
        "How much is proved to be kept, whatever the attack?",
        "The score is the mean of the certified bounds at the task's radii, each of which holds with 95% confidence.",
        proved.certified,
        proved=True,
    ),
    Track(
        "standard",
        "How much is kept under the papers' list of attacks?",
        "The score is the lowest mean under the task's standard attacks. They are quick, and far weaker than auto.",
        attacked.standard,
    ),
)
TRACKS = {track.name: track for track in _ALL}
RANKED_TRACKS = ("adversary", "noise", "certified")
"""Those that a board shows unless it is asked for another. The first of them that has scores sets the order."""
