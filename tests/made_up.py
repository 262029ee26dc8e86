"""Results with chosen returns, for what reads them."""

from pathlib import Path

from robustbench_rl.board.boards import boards
from robustbench_rl.board.ranking import ranking
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.results import ResultStore
from robustbench_rl.store.schema import MeasuredThreat, Provenance, Result

STANDARD = ["none", "gaussian:eps=0.1", "pgd:eps=0.1"]
HOSTILE = "=<img src=x onerror=alert(1)>|**b** [l](http://x) $x^2$ \\input{/etc/passwd}%&#_~ é漢\x1b[31m\n+1"
ENSEMBLE = {
    "key": "k",
    "sha256": "s",
    "steps": 0,
    "budget": {},
    "seconds": 14.0,
    "command": "train",
    "winner": "offset:eps=0.1",
    "validation_return": -7.2,
    "members": [
        {"attack": "pgd:eps=0.1", "validation_return": 30.0, "episodes": 10, "seconds": 1.5},
        {"attack": "rs:eps=0.1", "reason": "it has no critic"},
        {"attack": "offset:eps=0.1", "validation_return": -7.2, "episodes": 40, "seconds": 12.5},
    ],
}


def result(agent, attack, returns=None, *, defense="none", training_seed=0, provenance=(), **fields):
    name, _, size = attack.partition(":eps=")
    threat = {"none": {"kind": "none"}, "gaussian": {"kind": "gaussian", "eps": size}}.get(name)
    threat = threat or {"kind": "bounded", "eps": size, "norm": "l2", "per": "episode", "adaptive": True}
    weights = {"agent": agent, "defense": None, "sha256": f"{agent}{training_seed}", "seed": training_seed}
    about = {
        "env_id": "Toy-v0",
        "references": None,
        "standard_attacks": STANDARD,
        "weights": [weights | {"steps": 2_000, "budget": {}, "data": None, "command": "train"}],
        "files": {},
        "versions": {"mujoco": "4.2.0"},
        "device": "cpu",
        "command": "rm -rf ~",
        "created": "2026-01-01",
    }
    blank = {
        "task": "toy",
        "agent": f"{agent}:seed={training_seed}" if training_seed else agent,
        "defense": defense,
        "attack": attack,
        "configs": {"attack": {}},
        "revisions": {"task": 1, "agent": 1, "defense": [1], "attack": 1},
        "protocol": "strict",
        "seed": 0,
        "episodes": len(returns or [0]),
        "status": "skipped",
        "reason": "it cannot be",
        "threat": MeasuredThreat(**threat),
        "provenance": Provenance(**about | dict(provenance)),
    }
    made = Certificate(**blank | fields) if "sigma" in fields else Result(**blank | fields)
    return made.scored([*map(float, returns)]) if returns else made


def entry(agent, *returns, **options):
    return [result(agent, attack, each, **options) for attack, each in zip(STANDARD, returns, strict=False)]


def certificate(agent, returns, **options):
    terms = {"sigma": 0.5, "confidence": 0.95, "band": "dkw", "min_return": 0, "max_return": None, "radii": [0.0]}
    return result(agent, "none", returns, **terms | options, target=None)


def board_of(*groups):
    (board,) = boards(("", each) for results in groups for each in results)
    return board


def standard(board):
    return ranking(board, "standard")


def stored(results, folder="results"):
    for each in results:
        ResultStore(Path(folder), print).save(each)
    return Path(folder)
