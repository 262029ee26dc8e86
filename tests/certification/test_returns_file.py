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
