"""`list` stays short."""

import re

from helpers import cli, cli_json


def test_the_plain_list_fits_two_screens_and_names_every_component():
    text = cli("list").stdout
    assert len(text.splitlines()) < 100
    assert {item["name"] for item in cli_json("list") if item["kind"] != "weights"} <= set(re.split(r"[\s,]+", text))


def test_the_zoo_is_summarised_with_its_attackers_counted():
    text = cli("list zoo").stdout
    counted = sum(map(int, re.findall(r"(\d+)\s+attacker", text)))
    assert len(text.splitlines()) < 50 and counted == sum(bool(item["attack"]) for item in cli_json("list zoo")) > 0
