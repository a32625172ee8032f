"""The report in real Chromium."""

import dataclasses
import os
import shutil
import subprocess
import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from playwright.sync_api import expect, sync_playwright

from sb3_xrl import show, write_report
from tests import samples
from tests.samples import AWKWARD, EVERY_KIND, MARKUP


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report, and fails the test on any console error or network request."""
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: message.type in ("error", "warning") and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url)
    )

    def open_report(results, width=1280, **options):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(write_report(results, tmp_path / "a réport.html", **options).as_uri())
        return page

    yield open_report
    page.close()
    assert trouble == []


def part(root, name):
    return root.locator(f'[data-part="{name}"]:visible')


def numbers(chart):
    return [float(text.replace("\N{MINUS SIGN}", "-")) for text in chart.locator(".value").all_inner_texts()]


def test_the_bars_follow_the_video_as_it_plays(visit):
    summary = samples.summary()
    page, totals = visit([summary]), summary.clips[0].step_decompositions.totals
    assert numbers(part(page, "bars")) == pytest.approx(totals[2], rel=0.01)
    video = page.locator("video:visible")
    video.evaluate("video => video.play()")
    expect(part(page, "now")).to_contain_text("step 13")
    page.wait_for_function("() => document.querySelector('video').ended")
    assert video.evaluate("video => [video.currentTime, video.played.start(0)]") == pytest.approx(
        [9 / 8, 0], abs=0.1
    )
    assert numbers(part(page, "bars")) == pytest.approx(totals[3], rel=0.01)


def test_measured_values_stand_beside_the_beliefs(visit):
    summary = samples.measured_summary()
    page, found = visit([summary]), summary.clips[0].what_if
    assert part(page, "finding").inner_text() == str(found.why_not(0))
    assert part(page, "measured").locator('.row:not(.faint):has(circle[stroke="#c62200"])').count() == 1
    assert "its belief, not what was measured" in part(page, "sentence").inner_text()
    assert part(page, "counterfactual").count() == 1
    part(page, "alternative").select_option(index=2)
    assert "no measurable difference" in part(page, "finding").inner_text()
    part(page, "pick").nth(1).click()
    expect(page.get_by_text("would have changed here is unmeasured")).to_be_visible()


GREY_LEVEL = """async video => {
    while (video.seeking || video.readyState < 2) await new Promise(resolve => setTimeout(resolve, 20));
    const context = document.createElement("canvas").getContext("2d");
    context.drawImage(video, 0, 0);
    return context.getImageData(10, 10, 1, 1).data[0];
}"""


def test_the_keyboard_works_every_control_and_the_video_shows_the_same_step(visit):
    summary = samples.summary()
    page, states = visit([summary]), summary.clips[1].step_decompositions
    part(page, "pick").nth(1).press("Enter")
    expect(page.locator("h4:visible").first).to_contain_text("Episode 1, step 12 (key state)")
    assert page.locator("video:visible").evaluate(GREY_LEVEL) == pytest.approx(80, abs=5)
    part(page, "scrubber").press("ArrowLeft")
    assert page.locator("video:visible").evaluate(GREY_LEVEL) == pytest.approx(40, abs=5)
    part(page, "relative").press("Space")
    assert numbers(part(page, "bars")) == pytest.approx(states[1].relative_values.sum(axis=1), rel=0.01)
    part(page, "other").press("Home")
    for other in range(3):
        contrast = states[1].why_not(other)
        assert part(page, "sentence").text_content() == str(contrast)
        assert numbers(part(page, "difference")) == pytest.approx(
            list(contrast.difference.values()), rel=0.01
        )
        assert part(page, "difference").locator(".row:not(.faint)").count() == len(
            contrast.msx_plus + contrast.msx_minus
        )
        part(page, "other").press("ArrowDown")


def test_losses_stack_left_of_zero_and_gains_right(visit):
    why = dataclasses.replace(samples.decomposition(1, 4), q_values=[[2.0, -1, 3, -2]])
    bars = part(visit(why), "bars").locator("rect")
    spans = bars.evaluate_all(
        "bars => bars.map(bar => ['x', 'width'].map(name => parseFloat(bar.getAttribute(name))))"
    )
    assert spans == [[37.5, 25], [25, 12.5], [62.5, 37.5], [0, 25]]


def test_a_teams_scrubber_moves_its_video_and_values(visit):
    episode = samples.credit("episode")
    page = visit([episode])
    part(page, "scrubber").fill("3")
    assert page.locator("video").evaluate(GREY_LEVEL) == pytest.approx(60, abs=5)
    for chart in ("credit", "parts"):
        assert numbers(part(page, chart)) == pytest.approx(episode.values[3], rel=0.01)
    assert part(page, "timeline").locator("polygon").count() == 3


def test_names_show_as_typed_and_large_results_fit_a_phone(visit):
    results = [
        samples.summary(18, 20),
        samples.faithfulness(20),
        samples.credit("episode", 50, 20),
        samples.credit(n_players=50),
    ]
    page = visit({MARKUP: [*results, *(make() for make in EVERY_KIND.values())]}, width=360, title=MARKUP)
    assert page.title() == page.locator("h1").inner_text() == MARKUP
    legends = [each.locator("span").all_text_contents()[:5] for each in part(page, "legend").all()]
    assert list(AWKWARD) in legends
    assert page.locator("b", has_text="a_$x$").filter(has_not_text=MARKUP).count() == 0
    assert page.evaluate("() => document.documentElement.scrollWidth") == 360
    assert "seed=123" in page.locator("footer").inner_text()


def test_agents_stand_side_by_side_and_a_component_keeps_its_colour(visit):
    early = samples.decomposition()
    page = visit({"early": early, "late": dataclasses.replace(early, components=early.components[::-1])})
    left, right = (card.bounding_box() for card in page.locator(".card").all())
    assert (left["y"], left["x"] < right["x"]) == (right["y"], True)
    colours = page.locator(".legend rect").evaluate_all(
        "swatches => swatches.map(s => s.getAttribute('fill'))"
    )
    assert colours[:3] == colours[3:][::-1]
    assert len(set(colours)) == 3


def test_show_displays_a_working_report_in_a_notebook(visit, tmp_path):
    InteractiveShell.instance(ipython_dir=str(tmp_path))
    try:
        with capture_output() as cell:
            show(samples.summary())
    finally:
        InteractiveShell.clear_instance()
    page = visit(samples.decomposition())
    page.goto("about:blank")
    page.set_content(cell.outputs[0].data["text/html"])
    frame = page.frame_locator("iframe")
    part(frame, "scrubber").fill("0")
    expect(part(frame, "now")).to_contain_text("step 10")


def test_importing_is_lazy_and_a_report_needs_no_torch(tmp_path):
    samples.summary().save(tmp_path / "summary.npz")
    script = """if True:
        import sys, sb3_xrl.cli
        assert not {"numpy", "torch"} & sys.modules.keys()
        sb3_xrl.cli.main(["report", "summary.npz"])
        assert not {"torch", "gymnasium"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<video") == 2
