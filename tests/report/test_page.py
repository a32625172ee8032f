"""What the report says, without a browser."""

import dataclasses
import html
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from scipy.stats import binomtest

from sb3_xrl import load, show, write_report
from sb3_xrl.report import contents
from sb3_xrl.report.blocks import Text
from sb3_xrl.report.cards import CARDS
from sb3_xrl.report.cards.card import Card, View
from sb3_xrl.results import Diagnosis, Finding, Result
from sb3_xrl.results.wording import number, numbers_apart, with_margin
from sb3_xrl.utils.palette import COLOURS
from tests import samples
from tests.samples import MARKUP

KINDS = samples.EVERY_KIND | samples.INPUT_KINDS | samples.TEAM_KINDS
STORED = sorted(Path(__file__).parents[1].glob("results/format_[12]/*.npz"))


@pytest.fixture(autouse=True)
def _without_encoding(monkeypatch):
    """The browser tests play real videos."""
    monkeypatch.setattr("sb3_xrl.report.encoding.mp4_bytes", lambda frames, fps: b"")


def markup(results):
    """The page, between its styles and its script."""
    return show(results).page.partition("</style>")[2].partition("<script>")[0]


def words(page, start="", end="</footer>"):
    """What a reader sees between two pieces of markup."""
    part = page[page.index(start) :].partition(end)[0]
    return " ".join(html.unescape(re.sub(r"<script.*?</script>|<[^>]*>", " ", part, flags=re.DOTALL)).split())


def figure(page, name):
    """The last chart of that name."""
    return json.loads(re.findall(rf'aria-label="{name}".*?json">(.*?)</script>', page, re.DOTALL)[-1])


def labels(page, name):
    return figure(page, name)["layout"]["yaxis2"]["ticktext"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_result_has_a_card_in_which_names_stay_text_and_links_lead_somewhere(kind):
    page = markup(KINDS[kind]())
    assert 'class="chart"' in page.partition("<article")[2]
    assert MARKUP in words(page)
    assert "a_$x$</b>" not in page
    for chart in re.findall(r'json">(.*?)</script>', page):
        assert not re.search(r"\$x|NaN[,\]]|Infinity", chart)
    assert set(re.findall(r'href="#(.*?)"', page)) <= set(re.findall(r' id="(.*?)"', page))


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_files_of_released_versions_still_report(path):
    assert 'class="chart"' in markup(load(path)).partition("<article")[2]


def test_a_diagnosis_opens_with_its_verdict_and_first_findings_and_each_links_to_its_result():
    diagnosis = samples.diagnosis()
    page = markup(diagnosis)
    first_screen = words(page, end="<details")
    assert diagnosis.verdict in first_screen
    assert [finding.text in first_screen for finding in diagnosis.findings] == [True] * 3 + [False] * 2
    assert "2 more findings, with 1 caveat" in words(page)
    assert diagnosis.notes[0] in words(page)
    targets = re.findall(r'class="evidence" href="#(.*?)"', page)
    assert targets == ["outcomes-1", "inputs-1", "failures-1", "moments-1", "change-1"]


def test_alarms_lead_whoever_they_are_about_and_only_a_diagnosis_gives_an_all_clear():
    sick = samples.diagnosis()
    well = dataclasses.replace(sick, findings=[Finding(kind="sample", topic="Fine", text="Fine.", weight=9)])
    page = contents.contents_of({"well": well, "sick": sick})
    assert [each.finding.agent for each in page.first_findings] == ["sick", "well", "sick"]
    assert [re.split("[:,]", each.text)[0] for each in page.verdicts[:2]] == [
        "No alarm for well",
        "1 alarm for sick",
    ]
    assert "No alarm" not in words(markup(samples.decomposition()))


def test_two_checkpoints_get_their_returns_on_one_axis_and_the_difference_in_words():
    early, late = (
        dataclasses.replace(samples.summary(), outcomes=samples.outcomes(20, shift=s)) for s in (0, 1)
    )
    page = markup({"early": early, "late": late})
    assert 'On 20 shared seeds, "late" earns 3 more than "early" in an episode' in words(
        page, end="</header>"
    )
    assert labels(page, "returns") == [with_margin(each.outcomes.mean_return, 0.9) for each in (early, late)]


@pytest.mark.parametrize(
    ("late", "text"),
    [
        (samples.outcomes(13, shift=0.1), 'no difference in return between "late" and "early" was shown'),
        (samples.outcomes(13, shift=-2), '± 1.3 less than "early"'),
        (
            samples.outcomes(13, np.ones(13, bool)),
            '"late" fails in 100% of episodes (77% to 100%), against 25%',
        ),
    ],
)
def test_a_difference_is_claimed_only_beyond_its_interval(late, text):
    assert text in words(markup({"early": samples.outcomes(), "late": late}), end="</header>")


def test_agents_with_other_rewards_are_not_compared():
    assert '"one"' not in words(markup({"one": samples.outcomes(), "two": samples.outcomes(n_components=2)}))


def test_training_and_the_pay_of_each_action_have_charts_and_a_training_gap_shows_its_own():
    outcomes = dataclasses.replace(
        samples.outcomes(),
        action_rewards=[[1, 2, -1], [0, -5, 0], [0, 0, 0]],
        training_returns=np.full(20, 70.0),
        monitored_returns=np.full(12, 30.0),
    )
    gap = Finding(kind="training_gap", topic="Worse", text="It is worse.", is_alarm=True)
    page = markup(Diagnosis(agent="it", findings=[gap], results=[outcomes]))
    assert labels(page.partition("<article")[0], "returns in training") == ["70", "30"]
    assert labels(page, "returns by action") == ["-5", "+2", "0"]
    assert [trace["x"] for trace in figure(page, "returns by action")["data"][:3]] == [
        [0, 1, 0],
        [-5, 2, 0],
        [0, -1, 0],
    ]


def test_likeliest_and_sampled_actions_share_a_chart():
    both = [
        dataclasses.replace(samples.outcomes(), settings={"deterministic": each}) for each in (True, False)
    ]
    names = figure(markup(both), "returns")["layout"]["yaxis"]["ticktext"]["of"][0]
    assert names == ["likeliest actions", "sampled actions"]


@pytest.mark.parametrize(("absent", "text"), [(None, "doing nothing"), ("random", "acting at random")])
def test_the_teams_captions_follow_the_settings(absent, text):
    credit = dataclasses.replace(samples.credit("episode"), settings={"absent": absent})
    section = words(markup(credit), '<section id="team"', "</section>")
    assert [each for each in ("doing nothing", "acting at random", "shrinks") if each in section] == [text]


def test_only_clear_pairs_are_solid_and_only_a_clear_stake_has_percentages():
    page = markup(samples.team_summary())
    assert labels(page, "interactions") == ["+1.5 ± 0.2", "-0.8 ± 0.2", "+0.05 ± 0.2"]
    assert [each == 1 for each in figure(page, "interactions")["data"][0]["marker"]["opacity"]] == [
        True,
        True,
        False,
    ]
    assert [">Share, in %<" in tab for tab in page.split('class="tab"')[1:]] == [True, False]


def test_a_second_teams_players_get_no_colours_that_its_video_lacks():
    first, second = (
        samples.paired_credit(),
        dataclasses.replace(samples.paired_credit(), players="abc", agents="abc"),
    )
    colours = [
        figure(markup(each), "credit")["data"][0]["marker"]["color"] for each in (second, [first, second])
    ]
    assert sorted(colours[0]) == sorted(COLOURS[:3])
    assert colours[1] == [{"css": "neutral"}] * 3


def test_a_summary_without_frames_shows_the_state():
    clips = [
        dataclasses.replace(clip, frames=None, counterfactual=None)
        for clip in samples.measured_summary().clips
    ]
    named, plain = (words(markup(clip)) for clip in clips)
    values = zip(clips[0].attribution.features, clips[0].attribution.feature_values[0], strict=True)
    assert "environment's units: " + " ".join(f"{name} {value:.5g}" for name, value in values) in named
    assert "as the policy saw it: x[0] 0 x[1] 1 y 1" in plain
    picture = dataclasses.replace(clips[1], observation=np.zeros((3, 40, 40), np.uint8))
    assert "data:image/png" in markup(picture)


def test_of_500_inputs_the_top_few_come_first_and_none_is_lost():
    found = samples.global_attribution(500)
    page = markup(found)
    lost, influence = labels(page, "return lost")["of"], labels(page, "influence")["of"]
    assert (lost[0][0], len(lost[0]), sum(map(len, lost))) == ("6 ± 0.6", 10, 499)
    sizes = [float(label.partition(" ±")[0]) for rows in influence for label in rows]
    assert sizes == pytest.approx(np.sort(found.values)[::-1], rel=0.01)
    assert "Not played: 1 input." in words(page)


def test_a_large_batch_contrasts_each_state_with_its_runner_up():
    why = samples.decomposition(18, 2, (60,))
    page = markup(why)
    expected = [each.why_not(int(each.totals.argsort()[-2])) for each in (why[0], why[59])]
    assert 'data-control="other"' not in page
    assert labels(page, "expected difference")["of"][::59] == [
        numbers_apart(each.difference.values(), "+") for each in expected
    ]


def test_a_contrast_of_20_components_names_the_top_few_and_charts_them_all():
    values = [[*np.linspace(1, 1.1, 10), *np.linspace(-0.9, -1, 10)], [0] * 20]
    why = dataclasses.replace(samples.decomposition(2, 20), q_values=values, action=0)
    page = markup(why.why_not(1))
    assert len(re.findall(r"\([+-]\d", words(page, "<article", "</article>"))) <= 10
    assert [len(rows) for rows in labels(page, "expected difference")["of"]] == [10, 10]


def test_a_failures_risk_has_its_interval():
    (clip,) = samples.failures().clips
    failure = dataclasses.replace(clip.failure, risk_futures={0: 8, 12: 32, 15: 0})
    (line,) = figure(markup(dataclasses.replace(clip, failure=failure)), "risk")["data"]
    ends = [binomtest(bad, count).proportion_ci() for bad, count in ((2, 8), (32, 32))]
    assert np.subtract(line["y"], line["error_y"]["arrayminus"]) == pytest.approx(
        [ends[0].low, ends[1].low, 1]
    )
    assert np.add(line["y"], line["error_y"]["array"]) == pytest.approx([ends[0].high, 1, 1])
    assert "The errors were not recorded." in words(markup(clip))


def test_simple_policies_have_their_own_section_that_opens_on_the_best_of_them():
    pair = dataclasses.replace(samples.comparison(), summary=dataclasses.replace(samples.summary(), clips=()))
    better = dataclasses.replace(
        pair, outcomes={MARKUP: samples.outcomes(), "best": samples.outcomes(shift=2)}, difference=[2] * 3
    )
    both = dataclasses.replace(
        pair,
        outcomes=pair.outcomes | better.outcomes,
        others=(better,),
        settings={"against": "simple policies"},
    )
    page = markup(both)
    assert re.findall(r"<h2>(.*?)</h2>", page) == ["Against simple policies"]
    assert re.findall(r" selected>(.*?)<", page) == ["best"]
    assert [rows[0] for rows in labels(page, "change")["of"]] == ["+3 ± 1", "+6 ± 1"]


def test_learned_values_are_tagged_as_beliefs_and_never_a_because():
    for make in (samples.decomposition, samples.summary, samples.attribution):
        cards = markup(make()).partition("<article")[2]
        assert ("tag belief" in cards, "tag measured" in cards, "because" in cards) == (True, False, False)


def test_right_to_left_names_keep_their_numbers_in_order():
    why = dataclasses.replace(
        samples.decomposition(2, 1), q_values=[[3.0], [1.0]], action=0, components=["מהירות"]
    )
    assert f"on \u2068{why.components[0]}\u2069 (+2)" in words(markup(why))


def test_values_near_1000_can_be_told_apart():
    why = dataclasses.replace(samples.decomposition(3, 1), q_values=[[1000.2], [1000.4], [999.9]], action=1)
    page = markup(why)
    assert labels(page, "expected return") == ["1,000.2", "1,000.4", "999.9"]
    assert "1,000.4 1,000.4" in words(page)
    assert "e+0" not in words(page)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (number(999.7), "1,000"),
        (number(-np.inf), "-inf"),
        (with_margin(1000.24, 0.3), "1,000.2 ± 0.3"),
        (with_margin(22.5, 0.7), "22.5 ± 0.7"),
        (with_margin(0, 0.5), "0 ± 0.5"),
        (with_margin(2, np.nan, "+"), "+2 ± ?"),
        (with_margin(np.nan, 1), "NaN"),
        (numbers_apart([2.16, np.float32(2.16), 3.3412]), ["2.16", "2.16", "3.34"]),
    ],
)
def test_numbers_have_the_digits_that_they_need(text, expected):
    assert text == expected


@pytest.mark.parametrize("method", ["highlights", "frequency", "failures"])
def test_no_clips_is_a_plain_message(method):
    text = words(markup(dataclasses.replace(samples.summary(), clips=(), method=method)))
    assert "There is no clip to show from 40 states in 2 episodes." in text
    assert not re.search(r"\b0 (random|key|clips)", text)


def test_a_nan_is_a_plain_message_and_the_rest_is_shown():
    why = dataclasses.replace(samples.decomposition(3, 1), q_values=[[2.0], [np.nan], [1.0]], action=0)
    page = markup([why, dataclasses.replace(samples.credit(), values=[np.nan, 2, 1])])
    assert "These action values are not finite" in words(page)
    assert labels(page, "expected return") == ["2", "NaN", "1"]
    assert labels(page, "credit") == ["2 ± 0.2", "1 ± 0.2", "NaN"]


def test_a_new_kind_of_result_is_one_card_and_one_registration(monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
    class Greeting(Result):
        name: str

    card = Card(
        id="greeting",
        heading="Who it greets",
        lead="One name.",
        accepts=lambda result: isinstance(result, Greeting),
        view=lambda result, shared: View([Text(f"Hello, {result.name}.")]),
    )
    with pytest.raises(TypeError, match="got Greeting"):
        markup(Greeting(name="you"))
    monkeypatch.setattr("sb3_xrl.report.cards.CARDS", (*CARDS, card))
    assert "Who it greets One name. Hello, you." in words(markup(Greeting(name="you")))


@pytest.mark.parametrize(
    ("results", "message"),
    [([], "nothing to report"), ({"a": []}, "nothing to report"), ("a.npz", "got str.*load")],
)
def test_bad_input_is_named(results, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        write_report(results, tmp_path / "report.html")


@pytest.mark.parametrize("kind", KINDS)
def test_a_cells_last_line_is_a_sentence_and_a_small_table(kind):
    shown = DisplayFormatter().format(result := KINDS[kind]())[0]
    assert shown.keys() == {"text/plain", "text/html"}
    assert not re.search(rf"{type(result).__name__}\(|array\(", shown["text/plain"])
    assert shown["text/plain"].partition("\n")[0].endswith(".")
    assert shown["text/html"].count("<tr") <= 9
    assert "<b>" not in shown["text/html"]


def test_a_decomposition_in_a_cell_is_labelled_as_learned():
    why = dataclasses.replace(samples.decomposition(2, 1), q_values=[[1000.2], [1000.4]], action=1)
    text = DisplayFormatter().format(why)[0]["text/plain"]
    assert text.startswith("The agent takes _hidden. It expects these returns. These are learned values")
    assert text.split()[-3:] == ["_hidden", "1,000.4", "1,000.4"]


def test_importing_is_lazy_and_a_report_needs_no_torch(tmp_path):
    samples.summary().save(tmp_path / "summary.npz")
    script = """if True:
        import sys, sb3_xrl.cli
        assert not {"numpy", "torch"} & sys.modules.keys()
        sb3_xrl.cli.main(["report", "summary.npz"])
        assert not {"torch", "gymnasium", "plotly.graph_objs._figure"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<video") == 2
