"""A program written against release 1d283ac. Never adapt it: if it stops working, users' programs have stopped too."""

import csv
import io

import robustbench_rl
from robustbench_rl import certification, kit, plugin, testing

HERE = {"device": "cpu", "quiet": True}


class Halve(kit.Filter):
    def forward(self, observation, state, context):
        return observation / 2, state


def main():
    """Use every public function in an empty folder, and return what a user would read from them."""
    dataset = robustbench_rl.collect(task="slide", **HERE)
    weights = robustbench_rl.train(task="slide", agent="mimic", threads=1, **HERE)
    results = robustbench_rl.run(task="slide", defense=["blend", "jitter"], jobs=1, out="results", **HERE)
    (certificate,) = robustbench_rl.certify(
        defense="jitter", episodes=9, radius=[0, 0.05], jobs=1, out="proofs", **HERE
    )
    (live,) = robustbench_rl.run(
        task=plugin.Task.from_gymnasium("Pendulum-v1", horizon=5),
        agent=lambda observation: -observation[:, 2:],
        defense=Halve(),
        attack="pgd:eps=0.1,steps=2",
        episodes=2,
        baseline=False,
        jobs=1,
        out="live",
        **HERE,
    )
    (measured,) = robustbench_rl.certify(returns=[1, 2, 3] * 20, sigma=0.5, min_return=0, radius=0.1, band="dkw")
    rows = csv.DictReader(io.StringIO(robustbench_rl.report("results", format="csv")))
    verdicts = robustbench_rl.verify("results", sample=1, seed=0, jobs=1, **HERE)
    submission = robustbench_rl.submit("results", to="filed")
    testing.assert_conforms("nudge:eps=0.1", task="slide", agent="mimic")
    try:
        robustbench_rl.run(task="slide", attack="no-such-attack")
    except robustbench_rl.InputError as error:
        refused = isinstance(error, robustbench_rl.RobustBenchError)
    return {
        "dataset": [dataset.id, dataset.folder.is_dir(), dataset.episodes, dataset.steps, dataset.mean_return],
        "weights": [weights.folder.name, weights.card.steps, weights.card.validation_return],
        "results": [[each.defense, each.attack, each.status, each.mean, each.score] for each in results],
        "largest changes": [each.threat.max_used for each in results],
        "loaded": len(robustbench_rl.load_results("results")),
        "live": live.returns,
        "certificates": [[each.sigma, *each.radii, *each.certified] for each in (certificate, measured)],
        "radius": certification.soft_radius(sigma=0.2, target=100, mean=180, min_return=0, max_return=200),
        "report": [float(row["value"]) for row in rows if (row["defense"], row["attack"]) == ("jitter", "none")],
        "verdicts": [each.status for each in verdicts],
        "filed": [len(submission.filed), submission.present],
        "refused": refused,
    }
