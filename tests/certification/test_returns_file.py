import json
from pathlib import Path

import numpy as np
import pytest

import robustbench_rl
from helpers import cli_json, refusal

RETURNS = [1200.5, 187.25, -3.0, 200.0]
LINE = "certify --sigma 0.2 --min-return -10 --returns"


@pytest.mark.parametrize(
    "text",
    [
        "1200.5\n187.25\n-3\n200",
        "\ufeffReturn\r\n1200.5\r\n\r\n187.25\r\n−3\r\n2e2\r\n\r\n",
        "My run, 2026\nSeed,3\n,\nepisode,length,Episode Return\n0,9,1200.5\n1,9,187.25\n,,\n2,9,-3\n3,9,200\n",
        "sep=;\nEpisode;Return\n1;1.200,5\n2;187,25\n3;-3\n4;200\n",
        "return\n1200,5\n187,25\n-3\n200\n",
        'return\n"1,200.5"\n"187.25"\n-3\n200\n',
        "return\n1 200.5\n187.25\n-3\n200\n",
        ",0\n0,1200.5\n1,187.25\n2,-3\n3,200\n",  # pandas
        '#{"env_id": "x"}\nr,l,t\n1200.5,1,1\n187.25,1,2\n-3,1,3\n200,1,4\n',  # Stable-Baselines3's monitor
        "agent\tG\nppo\t1200.5\nppo\t187.25\nppo\t-3\nppo\t200\n",
        "episode  return\n1   1200.5\n2   187.25\n3   -3\n4   200\n",
        "1200.5, 187.25, -3, 200\n",
        json.dumps(RETURNS),
        json.dumps({"seed": 0, "Returns": RETURNS}),
        json.dumps([{"episode": i, "return": value} for i, value in enumerate(RETURNS)]),
    ],
)
def test_files_as_people_save_them(text):
    Path("returns.csv").write_bytes(text.encode())
    assert cli_json(f"{LINE} returns.csv")[0]["returns"] == RETURNS


def test_arrays_and_chosen_columns():
    np.save("returns.npy", np.array(RETURNS, np.float32)[:, None])
    Path("two.csv").write_text("ppo,sac\n" + "".join(f"7,{value}\n" for value in RETURNS))
    (direct,) = robustbench_rl.certify(returns=RETURNS, sigma=0.2, min_return=-10)
    for source in ("returns.npy", "two.csv --column SAC", "two.csv --column 2"):
        assert cli_json(f"{LINE} {source}")[0]["certified"] == direct.certified
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("return\n1\n\nNaN\n", "row 4 holds NaN"),
        ("nan\n1\n2\n", "row 1 holds nan"),
        ("return\n1\n#N/A\n", "row 3"),
        ("1\n-11\n", "row 2 holds -11, which is below the floor"),
        ("1\ntwo\n3\n", "row 2 holds 'two'"),
        ("episode,return\n1,5\n2,\n", "row 3"),
        ("episode,return\n1,5\n2,7\nMean,6\n", "row 4 looks like a summary"),
        ("episode,return\n1,5,25\n2,7,5\n", "decimal commas"),
        ("ppo,sac\n1,5\n7,2\n", "ambiguous"),
        ("187,5\n12,25\n", "ambiguous"),
        ('return\n"1,234"\n"5,678"\n', "decimals or thousands"),
        ("return\n1\nreturn\n2\n", "row 3"),
        ('return\n200.0\n""\n190.0\n', "row 3 holds NaN"),
        ("200,,190,180", "value 2"),
        ("10\n12\nreturn\n200\n", "row 1 holds only numbers"),
        ("0\n200.0\n190.0\n", "pandas' heading"),
        ("episode,step,reward\n0,0,1\n0,1,1\n", "row 3 repeats an episode"),
        ("episode\n1\n2\n", "does not hold returns"),
        ("[1, null]", "item 2"),
        ('{"a": [1], "b": [2]}', "ambiguous"),
        ("return\n", "no returns"),
        ("", "no returns"),
    ],
)
def test_errors_name_the_row_or_the_cause(text, message):
    Path("returns.csv").write_text(text)
    assert message in refusal(f"{LINE} returns.csv")


@pytest.mark.parametrize("array", [np.ones((3, 2)), np.array([{}, {}]), np.array([1, np.nan]), np.zeros(1_000_001)])
def test_bad_arrays_are_refused(array):
    np.save("returns.npy", array)
    assert "returns.npy" in refusal(f"{LINE} returns.npy")


FRAME = {"episode": [0, 1, 2, 3], "return": RETURNS}
RECORDS = [{"episode": i, "return": value} for i, value in enumerate(RETURNS)]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(json.dumps, RECORDS)) + "\n\n",
        "\r\n".join(map(json.dumps, RETURNS)),
        json.dumps({name: dict(enumerate(values)) for name, values in FRAME.items()}),  # pandas, by each `orient`
        json.dumps(dict(enumerate(RECORDS))),
        json.dumps(dict(enumerate(RETURNS))),
        json.dumps({"columns": [*FRAME], "index": [0, 1, 2, 3], "data": [*zip(*FRAME.values(), strict=True)]}),
        json.dumps({"schema": {"fields": []}, "data": RECORDS}),
    ],
)
@pytest.mark.parametrize("name", ["returns.json", "returns.JSONL"])
def test_json_as_programs_save_it(text, name):
    Path(name).write_text(text)
    assert cli_json(f"{LINE} {name}")[0]["returns"] == RETURNS


@pytest.mark.parametrize(
    "log",
    [
        {"episode_id": [0, 0, 1, 1], "reward": [1, 1, 1, 1]},
        {"Episode": [0, 1, 0, 1, 0, 1], "t": [0, 0, 1, 1, 2, 2], "reward": [1] * 6},
        {"step": [0, 1, 2, 0, 1, 2], "return": [1, 2, 3, 1, 2, 3]},
        {"timestep": [1, 2, 3, 4], "reward": [1] * 4},
        {"reward": [1] * 3, "done": [False, False, True]},
    ],
)
def test_a_log_of_steps_is_refused_in_any_format(log):
    rows = list(zip(*log.values(), strict=True))
    Path("log.csv").write_text("\n".join(",".join(map(str, row)) for row in [log, *rows]))
    Path("log.json").write_text(json.dumps(log))
    Path("log.jsonl").write_text("\n".join(json.dumps(dict(zip(log, row, strict=True))) for row in rows))
    np.savez("log.npz", **log)
    for suffix in ("csv", "json", "jsonl", "npz"):
        assert "Sum each episode's rewards" in refusal(f"{LINE} log.{suffix}")


@pytest.mark.parametrize("header", ["step,return", "episode,step,reward", "seed,episode,steps,reward"])
def test_episodes_with_counters_are_not_taken_for_steps(header):
    counters = [f"{i}," * header.count(",") for i in range(4)]
    Path("returns.csv").write_text("\n".join([header, *map("{}{}".format, counters, RETURNS)]))
    assert cli_json(f"{LINE} returns.csv")[0]["returns"] == RETURNS


def test_checkpoints_are_never_pooled():
    np.savez("several.npz", timesteps=[500, 1000], results=[[0] * 4, RETURNS], ep_lengths=np.ones((2, 4)))
    np.savez("one.npz", timesteps=[500], results=[RETURNS], ep_lengths=np.ones((1, 4)))
    np.savez("plain.npz", RETURNS)
    assert "2 checkpoints, at the timesteps 500, 1000" in refusal(f"{LINE} several.npz")
    for source in ("several.npz --column 1000", "one.npz", "plain.npz"):
        assert cli_json(f"{LINE} {source}")[0]["returns"] == RETURNS
    Path("cut.npz").write_bytes(Path("one.npz").read_bytes()[:50])
    assert "cut.npz" in refusal(f"{LINE} cut.npz")


@pytest.mark.parametrize(
    ("start", "each", "count", "message"),
    [
        ("[", "1,", 3_000, "2,000 values"),
        ("", "1 ", 3_000, "2,000 values"),
        ("", "[", 1_500, "deeply"),
    ],
)
def test_too_much_is_refused_before_it_is_parsed(monkeypatch, start, each, count, message):
    monkeypatch.setattr("robustbench_rl.certification.returns_file.MAX_CELLS", 2_000)
    Path("returns.txt").write_text(start + each * count)
    assert message in refusal(f"{LINE} returns.txt")
