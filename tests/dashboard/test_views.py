"""What each view says, without a browser."""

import csv
import io
import re
from functools import cache
from html import unescape

import pytest
from own_results import ABOUT, HOPPER, around, every_kind, on_tracks
from PIL import Image
from streamlit.testing.v1 import AppTest

from made_up import ENSEMBLE, board_of, certificate, entry, result, stored
from robustbench_rl import load_results
from robustbench_rl.board import formats
from robustbench_rl.board.boards import boards
from robustbench_rl.board.sources import published
from robustbench_rl.board.tracks import TRACKS
from robustbench_rl.dashboard import page
from robustbench_rl.store import videos
from robustbench_rl.store.schema import AttackerUsed


def script():
    import streamlit as st

    from robustbench_rl.dashboard import address
    from robustbench_rl.dashboard.main import VIEWS

    address.begin()
    VIEWS[st.session_state.view][1](*st.session_state.given)
    st.session_state.complaints = address.complaints()


@cache
def runner():
    """Making one is slow, and no view keeps any state but the address."""
    return AppTest.from_function(script, default_timeout=60)


class Shown:
    def __init__(self, view, *given, **asked):
        self.app = runner()
        self.app.session_state.view, self.app.session_state.given, self.app.query_params = view, given, asked
        self.app.run()
        assert not self.app.exception, (view, asked, self.app.exception[0].value, self.app.exception[0].stack_trace)

    @property
    def html(self):
        return "".join(each.proto.body for each in self.app.get("html"))

    @property
    def text(self):
        words = unescape(re.sub("<[^>]*>", " ", self.html))
        return " ".join([*words.split(), *(each.value for each in self.app.code)])

    @property
    def complaints(self):
        return " ".join(self.app.session_state.complaints)


@pytest.fixture(scope="module")
def public():
    return load_results(published())


@pytest.fixture(scope="module")
def shelf(public):
    return boards([*(("", each) for each in public), *(("yours", each) for each in every_kind())], published=True)


@pytest.fixture
def downloads(monkeypatch):
    """The tables and the figures of each row of buttons."""
    offered = []
    monkeypatch.setattr(page, "downloads", lambda name, tables=(), figures=(): offered.append((tables, figures)))
    return offered


def records(tables):
    return list(csv.DictReader(io.StringIO(formats.write(tables, "csv"))))


@pytest.mark.slow
def test_every_kind_of_result_shows_on_every_view_and_track_and_downloads(downloads):
    for board in boards(("yours", each) for each in every_kind()):
        asked = [(view, {}) for view in ("overview", "curves", "certificates", "paper")]
        asked += [("leaderboard", {"track": t, "columns": c}) for t in TRACKS for c in ("yes", "no")]
        for each in board.entries:
            gaps = [name for name in each.columns if not each.cell(name).estimate]
            asked += [("entry", {"entry": each.label} | more) for more in [{}, *({"under": gap} for gap in gaps)]]
        for view, chosen in asked:
            assert not re.search(r"\b(nan|inf|None)\b", Shown(view, [board], **chosen).text), (board.task, view)
    for tables, _ in downloads:
        assert all(formats.write(tables, kind).count("\n") > 1 for kind in formats.TABLE_FORMATS if tables)
    figures = [each for _, drawn in downloads for each in drawn if each.subtitle.startswith(("no", "one", "fail"))]
    assert formats.draw(figures, "pdf").startswith(b"%PDF")


def test_the_first_page_names_each_tracks_leader_and_compares_defenses():
    runs = [r for task in "abcde" for r in on_tracks("x", "none", 25, task) + on_tracks("x", "shield", 10, task)]
    text = Shown("overview", boards(("", each) for each in runs)).text
    assert "With a simulator: try shield" in text
    assert re.search(r"a x \+ shield 80\.0 .*? best of 2 .*? goes from 0.1 to 0.4\. x \+ shield 85\.0", text)
    assert re.search(r"On 5 shared tasks.* shield 80\.0 \[80\.0, 80\.0\] wins on 5 none .*50\.0", text)


@pytest.mark.slow
def test_nothing_that_fails_the_baselines_looks_like_a_winner(shelf):
    shown = Shown("leaderboard", shelf, task="highway", track="standard", variants="yes")
    rows = re.findall(r'<tr class="([a-z ]*)">(.*?)</tr>', shown.html)
    assert "Blind baseline" in rows[0][1] and sum("Constant" in row or "Random" in row for _, row in rows) == 1
    doubted = [(kind, row) for kind, row in rows if ">does-not-beat-baselines" in row]
    assert doubted and all(kind == "unranked" and '<td class="place"></td>' in row for kind, row in doubted)
    assert "highway – " in Shown("overview", shelf).text.replace("No entry beats the blind baseline", "–")


def test_a_short_run_is_marked_and_changes_no_published_row(public):
    runs = [("", each) for each in public if each.task == "highway"]
    braking = next(r for _, r in runs if r.agent == "constant:action=4").scored([29.0] * 5, episodes=5)
    before, after = (
        re.findall(r"<tr class=.*?</tr>", Shown("leaderboard", boards(each), track="standard").html)
        for each in (runs, [*runs, ("yours", braking)])
    )
    (own,) = [row for row in after if "(yours)" in row]
    assert "short-run" in own and '<td class="place"></td>' in own

    def verdicts(rows):
        return [re.findall(r'"place">(\d*)|>(?:! )?([a-z-]+)</span>', row) for row in rows if row is not own]

    assert verdicts(after) == verdicts(before)


def test_an_attack_that_changed_nothing_is_flagged_in_older_files_too(shelf):
    text = Shown("entry", shelf, task="pong", entry="dqn + camp", under="pgd:eps=0.15").text
    assert "Reasons to doubt this score: changed-nothing" in text
    assert "observations are images" in text and "--trace" not in text


def test_another_simulator_is_noticed_and_both_boards_show(shelf, downloads):
    text = Shown("leaderboard", shelf, task=HOPPER, track="standard").text
    assert (
        "Your results: Hopper-v5, mujoco 99.0" in text
        and "TD3+BC, undefended (yours)" in text
        and "IQL, undefended" in text
    )
    assert len({row["environment"] for row in records(downloads[0][0])}) == 2
    for view in ("curves", "entry", "paper"):
        assert "See them together" in Shown(view, shelf, task=HOPPER).text


def test_downloads_hold_the_rows_on_screen(shelf, downloads):
    Shown("leaderboard", shelf, task="tracks", track="adversary", defenses="shield")
    scores = {row["agent"]: row["value"] for row in records(downloads[0][0]) if row["attack"] == "track score"}
    assert scores == {"a": "80.0", "random": "60.0", "b": ""}
    shown = Shown("paper", shelf, task=HOPPER, protocol="paper", under="mad:eps=0.1")
    rows = {(row["agent"], row["defense"], row["source"]) for row in records(downloads[1][0])}
    assert len(rows) == shown.html.count("<tr>") - 1 > 10


def test_a_long_board_comes_in_pages(downloads):
    board = board_of(*(entry(f"a{i}", *[around(i)] * 3) for i in range(130)))
    assert Shown("leaderboard", [board], track="standard", rows="101 to 130").html.count("<tr class=") == 30
    assert {int(row["rank"]) for row in records(downloads[0][0])} == {*range(101, 131)}


def test_a_filter_that_matches_nothing_says_so_and_offers_no_file(shelf, downloads):
    assert "No entry on this track" in Shown("leaderboard", shelf, task="tracks", agents="b", defenses="none").text
    assert "No entry has a score" in Shown("leaderboard", shelf, task="failed", track="noise").text
    assert not downloads


@pytest.mark.parametrize(
    ("view", "asked", "words"),
    [
        ("paper", {"task": "pong"}, "nothing for task 'pong'"),
        ("leaderboard", {"task": "higway"}, "Did you mean 'highway'?"),
        ("leaderboard", {"task": "pong", "agents": ["dqn", "ppo"]}, "nothing for agents 'ppo'"),
        ("leaderboard", {"tsk": "pong"}, "no choice called 'tsk'"),
        ("leaderboard", {"columns": "maybe"}, "yes or no"),
        ("certificates", {"target": "nan"}, "It takes a number"),
        ("entry", {"task": HOPPER, "protocol": "paper", "under": "nothing"}, "nothing for under"),
    ],
)
def test_a_link_that_cannot_be_followed_says_why(shelf, view, asked, words):
    assert words in Shown(view, shelf, **asked).complaints


def test_links_may_use_another_letter_case(shelf):
    shown = Shown("certificates", shelf, task=" CartPole-5", sigma="0.6")
    assert "Certificates on cartpole-5" in shown.text and "CAMP (sigma=0.6)" in shown.text and not shown.complaints


def test_certificates_open_on_the_fullest_board_and_list_their_attacks(public):
    text = Shown("certificates", boards(("", each) for each in public)).text
    assert "Certificates on cartpole-1" in text and re.search(r"DQN \+ CAMP, seed 0 apgd:eps=0.6 0.6 \d", text)


def test_a_median_certificate_shows_and_one_of_too_few_episodes_says_why(shelf):
    assert "Lower bounds on the median return" in Shown("certificates", shelf, task="no-floor").text
    text = Shown("certificates", shelf, task="nothing-certified").text
    assert "There is nothing to draw" in text and "5 episodes are too few" in text


@pytest.mark.parametrize("own", [1, 12])
def test_a_chart_starts_with_own_published_and_undefended_entries_and_counts_them(own, downloads):
    theirs = [r for agent in "abcdef" for d in ("x", "none") for r in entry(agent, *[around(9)] * 3, defense=d)]
    mine = [r for i in range(own) for r in entry("f", *[around(9)] * 3, defense=f"z{i}")]
    text = Shown("curves", boards([*(("", r) for r in theirs), *(("yours", r) for r in mine)])).text
    labels = [series.label for series in downloads[0][1][0].series]
    assert {"f + z0 (yours)", "f, undefended", "f + x"} <= {*labels} and f"8 of {12 + own} entries" in text


def test_a_trace_names_what_the_policy_saw(downloads):
    trace = {"true": [[0.0], [1.0]], "delivered": [[0.1], [1.1]], "estimate": [[0.5], [0.2]]}
    shown = Shown("entry", [board_of([result("a", "pgd:eps=0.1", [1, 2], trace=trace)])], steps="0-9")
    assert [each.label for each in downloads[0][1][0].series] == [
        "True, under attack",
        "Delivered",
        "What the policy saw",
    ]
    assert "a range within 0-2" in shown.complaints


def test_an_entry_with_only_a_certificate_has_a_page():
    text = Shown("entry", [board_of([certificate("a", around(50, 100), **ABOUT)])]).text
    assert "No attack with an ℓ₂ budget" in text and "robustbench-rl certify" in text and "@misc" in text
    assert "with 95% confidence, from 100 episodes at σ = 0.5" in text


def test_terms_are_explained_where_they_are_used(shelf):
    text = Shown("leaderboard", shelf, task=HOPPER, protocol="paper", track="standard", columns="yes").text
    for term in ("Ties", "!", "The paper protocol", "ε, eps", "gaussian", "uniform", "mad", "minq", "pgd"):
        assert f" {term} : " in text


def test_an_entry_opens_at_its_breaking_point_and_explains_the_winner():
    runs = [
        r.noting(attacker=AttackerUsed(**ENSEMBLE)) if "auto" in r.attack else r for r in on_tracks("a", "none", 30)
    ]
    text = Shown("entry", [board_of(runs)]).text
    assert "The winning attack is offset: One constant error, found by search." in text
    assert "Under auto:eps=0.2, the mean return is 40.0" in text and "It breaks between 0.1 and 0.2" in text
    assert "rounds differently" in text


def test_an_entry_attacked_on_some_seeds_has_a_score():
    runs = [*on_tracks("a", "none", 30), result("a", "none", around(100), task="tracks", training_seed=1, **ABOUT)]
    text = Shown("entry", [board_of(runs)], under="auto:eps=0.1").text
    assert "the mean return is 70.0" in text and "seeds-left-out" in text and "There is no score" not in text


def test_a_trace_shows_on_the_published_entry_and_beside_a_longer_run(downloads):
    def traced(attack, true):
        trace = {"true": true, "delivered": [[x + 0.1] for (x,) in true], "estimate": true, "sensors": ["tilt (rad)"]}
        return "yours", result("a", attack, [1, 2], trace=trace)

    theirs = [("", result("a", attack, [1, 2, 3])) for attack in ("none", "pgd:eps=0.1")]
    shelf = boards([*theirs, traced("pgd:eps=0.1", [[0.0], [5.0]]), traced("none", [[0.0], [1.0], [0.0]])])
    assert "also on this board as: a, undefended (yours)" in Shown("entry", shelf, entry="a + none").text
    (figure,) = downloads[0][1]
    lines = {each.label: [point.y for point in each.points] for each in figure.series}
    assert (figure.y_label, lines["True, under attack"], lines["With no attack"]) == ("tilt (rad)", [0, 5], [0, 1, 0])


def test_a_damaged_video_is_named_and_one_of_a_better_seed_is_not_called_the_worst():
    good, bad = (result("a", "pgd:eps=0.1", [low, 9], training_seed=seed) for seed, low in enumerate((5, 1)))
    folder = stored([good, bad]).resolve()
    tags = Image.Exif()
    tags[videos.DESCRIPTION] = videos.description(good)
    Image.new("RGB", (4, 4)).save(videos.place(good, folder), exif=tags)
    videos.place(bad, folder).write_bytes(b"RIFF")
    shown = Shown("entry", [board_of([good, bad])], [folder])
    assert f"{videos.place(bad, folder)} is damaged" in shown.text and "The worst of all returns 1." in shown.text
    assert "The worst episode that has a video" in [each.value for each in shown.app.subheader]
