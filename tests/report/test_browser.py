"""The report in real Chromium, Firefox and JupyterLab. Pages are slow to load, so tests share them."""

import base64
import contextlib
import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from marionette_driver import By, Wait
from marionette_driver.marionette import Marionette
from matplotlib.colors import to_rgb
from playwright.sync_api import expect, sync_playwright

from sb3_xrl import write_report
from sb3_xrl.utils.palette import colour
from tests import samples
from tests.samples import AWKWARD, MARKUP

TEMPLATE, HEBREW = "%{x} <br> &lt;", "מהירות"
GREY_LEVEL = """async video => {
    while (video.seeking || video.readyState < 2) await new Promise(resolve => setTimeout(resolve, 20));
    const context = document.createElement("canvas").getContext("2d");
    context.drawImage(video, 0, 0);
    return context.getImageData(10, 10, 1, 1).data[0];
}"""
# Plays a clip until it has started over, and gives each step that was shown with its milliseconds.
PLAY = """player => new Promise(resolve => {
    const slider = player.querySelector("[type=range]"), shown = [];
    player.querySelector(".play").click();
    (function look() {
        if (shown.at(-1)?.[0] !== slider.valueAsNumber) shown.push([slider.valueAsNumber, performance.now()]);
        if (shown.length < 2 || slider.valueAsNumber) return requestAnimationFrame(look);
        player.querySelector(".play").click();
        resolve(shown);
    })();
})"""


def program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH")
    return path


@pytest.fixture(scope="module")
def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-background-networking", "--disable-gpu"]
        )


@contextlib.contextmanager
def visit(browser, path):
    """Opens a report, and fails on any console error or network request."""
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url)
    )
    page.goto(path.as_uri())
    yield page
    page.close()
    assert trouble == []


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """One agent, whose clips last a tenth of a second."""
    summary = samples.measured_summary()
    clips = [dataclasses.replace(clip, fps=90.0) for clip in summary.clips]
    results = [
        samples.outcomes(),
        dataclasses.replace(summary, clips=clips),
        samples.credit_at_chosen_steps(),
    ]
    return write_report(results, tmp_path_factory.mktemp("report") / "a réport.html")


@pytest.fixture(scope="module")
def page(chromium, report):
    with visit(chromium, report) as page:
        yield page


@pytest.fixture(scope="module")
def crowded(chromium, tmp_path_factory):
    """Two checkpoints, and beside them large results with awkward names."""
    why = samples.decomposition(1, 4)
    early = dataclasses.replace(why, q_values=[[2.16, -1, 3, -2]], action_names=["go"])
    late = dataclasses.replace(why, q_values=[[0, 0, 0, 3.34]], components=why.components[::-1])
    team = samples.credit("episode", 50, 20)
    trio = dataclasses.replace(
        samples.credit(), players=(TEMPLATE, HEBREW, MARKUP), values=[22.5, 3, 1], margin=[0.7, 1, 1]
    )
    results = {"early": early, "late": late, MARKUP: [trio, team, samples.global_attribution(40, image=True)]}
    path = write_report(results, tmp_path_factory.mktemp("crowded") / "report.html", title=MARKUP)
    with visit(chromium, path) as page:
        yield page


def chart(root, name):
    found = root.locator(f'.chart[aria-label="{name}"]:visible').first
    found.scroll_into_view_if_needed()
    found.locator(".main-svg").first.wait_for()
    return found


def names(drawn):
    return drawn.locator(".ytick").all_text_contents()


def labels(drawn):
    return drawn.locator(".y2tick").all_text_contents()


def numbers(drawn):
    return [float(text.partition(" ±")[0]) for text in labels(drawn)]


def bars(drawn):
    """Each bar's left and right edges from the chart's left, and its fill."""
    return drawn.evaluate(
        """chart => [...chart.querySelectorAll(".barlayer .point path")].map(bar => {
            const box = bar.getBoundingClientRect(), left = chart.getBoundingClientRect().left;
            return [box.left - left, box.right - left, bar.style.fill];
        })"""
    )


def clip(page, index):
    page.locator("#moments .picker input").nth(index).check()
    return page.locator("#moments .tab:visible")


def test_the_first_screen_has_a_verdict_findings_and_a_picture_and_links_lead_to_evidence(page):
    page.evaluate("scrollTo(0, 0)")
    for part in (".verdict", ".findings li", "#findings .chart .main-svg", "#findings img"):
        expect(page.locator(part).first).to_be_in_viewport(ratio=1)
    expect(page.get_by_text("seed=123")).to_be_hidden()
    link = page.locator(".findings a").first
    link.click()
    expect(page.locator(f"article{link.get_attribute('href')}")).to_be_in_viewport()


def test_the_keyboard_moves_the_video_and_the_charts_together(page):
    states = samples.summary().clips[1].step_decompositions
    clip(page, 0)
    page.locator("#moments .picker :checked").press("ArrowRight")
    shown = page.locator("#moments .tab:visible")
    expect(shown.locator("h4").first).to_have_text("Episode 1, step 12")
    shown.get_by_text("Key state", exact=True).press("Enter")
    assert shown.locator("video").evaluate(GREY_LEVEL) == pytest.approx(80, abs=5)
    shown.get_by_role("slider").press("ArrowLeft")
    assert shown.locator("video").evaluate(GREY_LEVEL) == pytest.approx(40, abs=5)
    assert numbers(chart(shown, "expected return")) == pytest.approx(states[1].totals, rel=0.01)
    shown.get_by_label("Relative to the mean").press("Space")
    relative = states[1].relative_values.sum(axis=1)
    assert numbers(chart(shown, "relative return")) == pytest.approx(relative, rel=0.01)
    shown.get_by_label("Why not").press("Home")
    for other in range(3):
        contrast, drawn = states[1].why_not(other), chart(shown, "expected difference")
        expect(shown.get_by_text(str(contrast), exact=True)).to_be_visible()
        assert numbers(drawn) == pytest.approx(list(contrast.difference.values()), rel=0.01)
        solid = drawn.evaluate("chart => chart.data[0].marker.opacity").count(1)
        assert solid == len(contrast.msx_plus + contrast.msx_minus)
        shown.get_by_label("Why not").press("ArrowDown")


def test_a_short_clip_plays_slowly_pauses_at_its_key_moment_and_loops_under_no_controls(page):
    player = clip(page, 0).locator(".player").first
    player.get_by_text("Key state", exact=True).click()
    scene, controls = player.locator("video"), player.locator(".transport").bounding_box()
    assert not scene.evaluate("video => video.controls")
    assert controls["y"] >= scene.bounding_box()["y"] + scene.bounding_box()["height"]
    assert scene.evaluate("video => video.duration * video.dataset.encoded") == pytest.approx(0.1, rel=0.15)
    assert 0.1 / float(player.get_by_label("Speed").input_value()) > 2
    player.get_by_label("Speed").select_option("0.1")
    steps, times = np.array(player.evaluate(PLAY)).T
    assert (steps[0], *steps[-3:]) == (0, 2, 3, 0)
    # At this speed, a step alone lasts 222 ms.
    assert times[-2] - times[-3] > 1200


def test_measured_values_stand_beside_the_beliefs(page):
    shown, found = clip(page, 0), samples.what_if()
    shown.get_by_text("Key state", exact=True).click()
    shown.get_by_label("What if").select_option(index=0)
    drawn = chart(shown, "measured difference")
    assert labels(drawn)[:2] == [f"+{found.total_difference[0]:.3g} ± 0.7", "+5 ± 0.5"]
    outlines = (
        drawn.locator(".scatterlayer .trace")
        .last.locator(".point")
        .evaluate_all("all => all.map(p => p.style.stroke)")
    )
    assert [outline == "rgb(209, 26, 99)" for outline in outlines] == [True, False, False]
    expect(shown.get_by_text("its belief, not what was measured")).to_be_visible()
    shown.get_by_label("What if").select_option(index=2)
    expect(shown.get_by_text("no measurable difference")).to_be_visible()
    expect(clip(page, 1).get_by_text("would have changed here is unmeasured")).to_be_visible()


def test_two_futures_play_in_step_and_the_one_that_ends_stays(page):
    pane = clip(page, 0).locator(".pane", has_text="The two futures")
    pane.get_by_role("slider").fill("3")
    assert pane.locator(".caption").all_inner_texts()[1].endswith("after step 13: terminated")
    assert numbers(chart(pane, "reward so far")) == [4.5, 3]
    right_half = GREY_LEVEL.replace("10, 10", "70, 10")
    assert pane.locator("video").evaluate(right_half) == pytest.approx(160, abs=8)


def test_a_teams_slider_moves_its_video_and_values_and_a_colour_has_one_meaning(page):
    episode, card = samples.credit_at_chosen_steps(), page.locator("#team")
    course = chart(card, "credit by step")
    course.locator(".scatterlayer .point").nth(4).click(force=True)
    expect(card.locator(".now")).to_have_text("The charts are for step 5")
    assert card.locator("video").evaluate(GREY_LEVEL) == pytest.approx(100, abs=5)
    drawn = chart(card, "credit")
    assert dict(zip(names(drawn), numbers(drawn), strict=True)) == pytest.approx(
        dict(zip(episode.players, episode.values[4], strict=True)), rel=0.01
    )
    # The environment draws a bystander first, in the palette's first colour.
    in_video = {
        agent: "rgb({:.0f}, {:.0f}, {:.0f})".format(*255 * np.array(to_rgb(colour(place))))
        for place, agent in enumerate(episode.agents)
    }
    assert [fill for *_, fill in bars(drawn)] == [in_video[name] for name in names(drawn)]
    components = {fill for *_, fill in bars(chart(card, "credit by component"))}
    assert len(components) == 3
    assert not components & set(in_video.values())
    assert components == {fill for *_, fill in bars(chart(page.locator("#outcomes"), "returns by component"))}


def test_paper_has_every_clip_with_its_key_frame_and_the_tables_in_light_colours(page):
    page.emulate_media(color_scheme="dark")
    drawn = chart(page.locator("#outcomes"), "returns")
    expect(drawn.locator(".main-svg").first).to_have_css("background-color", "rgb(26, 32, 44)")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert (
        page.locator(".chart:visible").count() == page.locator(".chart:visible:has(.main-svg)").count() > 15
    )
    expect(drawn.locator(".main-svg").first).to_have_css("background-color", "rgb(255, 255, 255)")
    assert (page.locator(".still:visible").count(), page.locator("video:visible").count()) == (4, 0)
    assert page.locator("#moments .now").last.inner_text().startswith("Step 12 (key state)")
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    page.emulate_media(color_scheme="light")
    text = printed(page.pdf())
    assert all(part in text for part in ("Episode 0, step 12", "Episode 1, step 12", "Futures", "seed=123"))
    assert text.count("expected difference in return") == 2
    expect(page.locator("table:visible")).to_have_count(0)


def printed(pdf):
    return subprocess.run(
        [program("pdftotext"), "-", "-"], input=pdf, capture_output=True, check=True
    ).stdout.decode()


def test_after_back_the_controls_and_the_charts_agree(page):
    clip(page, 1).get_by_role("slider").fill("0")
    page.locator("#team").get_by_role("slider").fill("2")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_load_state()
    card = page.locator("#team")
    drawn, step = chart(card, "credit"), int(card.get_by_role("slider").input_value())
    assert sorted(numbers(drawn)) == pytest.approx(sorted(samples.credit("episode").values[step]), rel=0.01)
    picked = page.locator("#moments .picker :checked").input_value()
    expect(page.locator("#moments .tab:visible h4").first).to_contain_text(f"Episode {picked}")
    assert page.locator("#moments .tab:visible .chart").first.is_visible()


def test_checkpoints_share_a_scale_and_colours_and_losses_stack_left(crowded):
    cards = crowded.locator("#why .card").all()
    early, late = (bars(chart(card, "expected return")) for card in cards)
    assert cards[0].bounding_box()["y"] == cards[1].bounding_box()["y"]
    zero, unit = early[0][0], (early[0][1] - early[0][0]) / 2.16
    spans = (np.array([bar[:2] for bar in (*early, late[3])]) - zero) / unit
    assert spans == pytest.approx(np.array([[0, 2.16], [-1, 0], [2.16, 5.16], [-3, -1], [0, 3.34]]), abs=0.03)
    assert [fill for *_, fill in early] == [fill for *_, fill in late[::-1]]


def test_names_stay_text_in_labels_legends_and_hover_and_an_error_has_its_number(crowded):
    card = crowded.locator("#team-1")
    drawn = chart(card, "credit")
    assert names(drawn) == [TEMPLATE, f"\u2068{HEBREW}\u2069", MARKUP]
    assert labels(drawn)[0] == "22.5 ± 0.7"
    assert drawn.locator(".errorbar .xerror").count() == 3
    assert len(drawn.locator(".xtick").all()) > 2
    drawn.locator(".barlayer .point").first.hover(force=True)
    expect(drawn.locator(".hovertext")).to_have_text(f"{TEMPLATE}22.5 ± 0.7")
    parts = chart(card, "credit by component")
    assert parts.locator(".legendtext").all_text_contents() == list(AWKWARD[:3])
    assert crowded.title() == crowded.locator("h1").inner_text() == MARKUP


def test_dragging_zooms_and_no_button_sends_the_chart_anywhere(crowded):
    drawn = chart(crowded.locator("#team-1"), "credit")
    box, span = (
        drawn.locator(".nsewdrag, .ewdrag").first.bounding_box(),
        "chart => chart._fullLayout.xaxis.range",
    )
    before = drawn.evaluate(span)
    crowded.mouse.move(box["x"] + 0.2 * box["width"], box["y"] + 10)
    crowded.mouse.down()
    crowded.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 10, steps=2)
    crowded.mouse.up()
    assert np.ptp(drawn.evaluate(span)) == pytest.approx(np.ptp(before) / 2, rel=0.05)
    buttons = drawn.locator(".modebar-btn")
    assert [each.get_attribute("data-title").split()[0] for each in buttons.all()] == [
        "Zoom",
        "Pan",
        "Reset",
        "Download",
    ]
    buttons.nth(2).click()
    assert drawn.evaluate(span) == pytest.approx(before)


def test_of_fifty_agents_the_top_few_stand_beside_the_slider_and_the_rest_come_on_request(crowded):
    card, values = crowded.locator("#team-2"), samples.credit("episode", 50, 20).values[3]
    card.get_by_role("slider").fill("3")
    drawn, ranked = chart(card, "credit"), sorted(values, key=abs, reverse=True)
    assert numbers(drawn) == pytest.approx(ranked[:10], rel=0.01)
    assert abs(drawn.bounding_box()["y"] - card.get_by_role("slider").bounding_box()["y"]) < 400
    card.get_by_label("Rows").first.select_option("41 to 50 of 50")
    assert numbers(chart(card, "credit")) == pytest.approx(ranked[40:], rel=0.01)
    assert chart(card, "credit by component").locator(".legendtext").last.text_content() == "13 others"


def test_a_heat_map_lies_on_its_patches(crowded):
    drawn, found = chart(crowded, "influence of patches"), samples.global_attribution(40, image=True)
    heat, scene = (
        drawn.locator(f"{layer} image").bounding_box() for layer in (".heatmaplayer", ".imagelayer")
    )
    assert heat == pytest.approx(scene, abs=1.5)
    crowded.mouse.move(heat["x"] + 0.8 * heat["width"], heat["y"] + 0.2 * heat["height"])
    expect(drawn.locator(".hovertext")).to_contain_text(f"{found.features[-3]}{found.values[-3]:.3g} ±")


def test_on_a_phone_nothing_overflows_and_bars_keep_their_room(crowded):
    crowded.set_viewport_size({"width": 360, "height": 700})
    drawn = chart(crowded.locator("#inputs"), "influence")
    crowded.wait_for_function("chart => chart._fullLayout.width < 360", arg=drawn.element_handle())
    assert drawn.evaluate("chart => chart._fullLayout.xaxis._length") > 280
    assert drawn.locator(".ytick text:visible").count() == 10
    assert crowded.evaluate("document.documentElement.scrollWidth") == 360
    crowded.set_viewport_size({"width": 1280, "height": 800})


def test_firefox_draws_plays_and_prints(report, tmp_path):
    prefs = {
        "network.dns.disabled": True,
        "dom.ipc.processPrelaunch.enabled": False,
        "fission.autostart": False,
    }
    path, log = program("firefox-esr", "firefox"), str(tmp_path / "gecko.log")
    firefox = Marionette(bin=path, port=0, headless=True, gecko_log=log, workspace=str(tmp_path), prefs=prefs)
    try:
        firefox.start_session()
        firefox.navigate(report.as_uri())

        def call(function, element):
            script = f"Promise.resolve(({function})(arguments[0])).then(arguments[1])"
            return firefox.execute_async_script(script, [element], sandbox=None)

        def texts(selector):
            return call(
                f"() => [...document.querySelectorAll('{selector}')].map(each => each.textContent)", None
            )

        assert Wait(firefox).until(lambda _: texts("#findings .ytick"))
        assert not texts("#team .ytick"), "charts are drawn only as they come near"
        player = firefox.find_element(By.CSS_SELECTOR, "#moments .player")
        call("player => { player.scrollIntoView(); player.querySelector('.speed').value = 0.1 }", player)
        assert call(GREY_LEVEL, player.find_element(By.TAG_NAME, "video")) == pytest.approx(80, abs=5)
        steps, times = np.array(call(PLAY, player)).T
        assert (*steps[-3:], times[-2] - times[-3] > 1200) == (2, 3, 0, True)
        assert Wait(firefox).until(lambda _: texts("#moments .legendtext"))[:3] == list(AWKWARD[:3])
        text = printed(base64.b64decode(firefox._send_message("WebDriver:Print", {}, key="value")))
        assert all(part in text for part in ("Episode 1, step 12", "Futures", "Shapley value, in the team"))
    finally:
        firefox.quit(in_app=False, clean=True)
        firefox.cleanup()


@pytest.fixture
def notebook(tmp_path):
    """The address of a notebook that shows a report and then a result, in a JupyterLab on localhost."""
    samples.outcomes().save(tmp_path / "outcomes.npz")
    source = "import sb3_xrl; outcomes = sb3_xrl.load('outcomes.npz'); sb3_xrl.show(outcomes); outcomes"
    cell = {"cell_type": "code", "source": source, "metadata": {}, "outputs": [], "execution_count": None}
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    (tmp_path / "a.ipynb").write_text(
        json.dumps({"cells": [cell], "metadata": kernel, "nbformat": 4, "nbformat_minor": 4})
    )
    folders = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    options = (
        "--no-browser --allow-root --ip=127.0.0.1 --port=0 --LabApp.news_url=None --LabApp.extension_manager=readonly "
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate --expose-app-in-browser"
    )
    environment = os.environ | folders | {"IPYTHONDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options.split()], cwd=tmp_path, env=environment
    ) as server:
        try:
            while (
                not (found := [each.read_text() for each in tmp_path.glob("RUNTIME/jpserver-*-open.html")])
                or not found[0]
            ):
                assert server.poll() is None
                time.sleep(0.1)
            yield re.search(r'href="(.*?)"', found[0])[1].replace("/lab?", "/doc/tree/a.ipynb?")
        finally:
            server.terminate()


def test_in_jupyterlab_a_section_link_scrolls_and_a_result_shows_its_sentence(chromium, notebook):
    with contextlib.closing(chromium.new_page(viewport={"width": 900, "height": 700})) as page:
        page.goto(notebook)
        # A cell that is run before the kernel has connected is dropped.
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        page.wait_for_function(
            f"() => {kernel}?.connectionStatus == 'connected' && {kernel}.status == 'idle'", polling=100
        )
        page.evaluate(
            "jupyterapp.restored.then(() => jupyterapp.commands.execute('notebook:run-all-cells')).then(() => {})"
        )
        frame = page.frame_locator('iframe[title="sb3_xrl"]')
        frame.locator("nav").get_by_text("How it does").click()
        expect(frame.locator("#outcomes h2")).to_be_in_viewport()
        expect(frame.locator("h1")).not_to_be_in_viewport()
        expect(frame.locator("#outcomes .ytick").first).to_have_text("this agent")
        output = page.locator(".jp-OutputArea-executeResult")
        expect(output.locator("p")).to_have_text(str(samples.outcomes()))
        assert output.locator("td").first.inner_text() == MARKUP
