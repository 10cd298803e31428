"""The report in Chromium, used as a person would use it."""

import re

import pytest
from browser import prefer
from harness import mempool
from labels import uneven_model
from sample_runs import (
    FORWARD,
    HOSTILE,
    LOSS,
    MAIN,
    WEIGHTS,
    in_summary,
    many_ranks,
    out_of_memory,
    training,
)
from selenium.webdriver import ActionChains, Keys
from traces import MIB, Trace
from training_job import Job

COUNT_PIXELS = """
const [canvas, variable] = arguments;
const wanted = getComputedStyle(canvas).getPropertyValue(variable);
const rgb = [1, 3, 5].map((at) => parseInt(wanted.slice(at, at + 2), 16));
const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
let count = 0;
for (let at = 0; at < data.length; at += 4) {
  count += data[at + 3] === 255 && rgb.every((value, i) => data[at + i] === value);
}
return count;
"""


class Page:
    def __init__(self, browser, folder):
        self.browser, self.folder = browser, folder

    def open(self, source):
        path = source.save(self.folder / "a.jsonl") if isinstance(source, Trace) else source
        mempool("report", path, "-o", self.folder / "report.html")
        self.browser.get((self.folder / "report.html").as_uri())

    def find(self, selector):
        found = self.browser.find_element("css selector", selector)
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", found)
        return found

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.browser.execute_script(script, selector)

    def press(self, within, text):
        buttons = self.find(within).find_elements("tag name", "button")
        next(button for button in buttons if text in button.get_attribute("textContent")).click()

    def finding(self, title):
        (text,) = [text for text in self.texts(".finding") if text.startswith(title)]
        return text

    def point(self, selector, x=0, y=0):
        """At that offset from the middle."""
        return ActionChains(self.browser, 0).move_to_element_with_offset(self.find(selector), x, y)

    def tip(self, selector, x=0, y=0):
        self.point(selector, x, y).perform()
        return self.browser.find_element("id", "tip").text

    def pixels(self, chart, colour):
        return self.browser.execute_script(
            COUNT_PIXELS, self.find(f"{chart} canvas"), f"--{colour}"
        )

    def span_ms(self):
        label = self.find("#timeline canvas").get_attribute("aria-label")
        units = {"ns": 1e-6, "µs": 1e-3, "ms": 1}
        return [float(n) * units[unit] for n, unit in re.findall(r"([\d.]+) (ns|µs|ms)", label)]


@pytest.fixture
def page(browser, tmp_path):
    """Every test also checks that the page raised no error and asked for no other file."""
    prefer(browser, "light")
    browser.get_log("browser")
    yield Page(browser, tmp_path)
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_it_leads_with_the_answer(page):
    page.open(training())
    assert page.texts(".figure")[:2] == ["112.00 MiB", "256.00 MiB"]
    assert f"{WEIGHTS} has the most, 57.1%" in page.finding("Peak")
    assert "12 steps" in page.finding("No leaks")
    assert not page.find("#ranks").is_displayed()


def test_a_leak_comes_first(page):
    page.open(training(leak=4 * MIB))
    assert page.texts(".finding .badge")[0] == "Leak"
    assert "log.py:3 in keep" in page.finding("Leak") and "4.00 MiB" in page.finding("Leak")
    assert "No leaks" not in page.texts(".finding .badge")


def test_a_failure_is_explained_and_marked(page, tmp_path):
    page.open(out_of_memory(tmp_path / "a.jsonl"))
    assert "train.py:6 in more asked for 512.00 MiB" in page.finding("Out of memory")
    assert page.pixels("#timeline", "bad") > 200
    assert "failed request" in page.texts("#timeline-legend > *")


def test_a_badge_leaves_room_for_its_text_in_any_font(page, tmp_path):
    page.open(out_of_memory(tmp_path / "a.jsonl"))
    badge, text = page.find(".finding .badge"), page.find(".finding p")
    page.browser.execute_script("arguments[0].style.fontSize = '20px'", badge)
    assert badge.rect["x"] + badge.rect["width"] < text.rect["x"]


def test_a_mechanism_is_a_finding(page):
    trace = Trace()
    trace.tensor(64 * MIB, "/env/site-packages/torch/serialization.py:9 in load", "resume.py:4")
    page.open(trace)
    assert "resume.py:4" in page.finding("Known cause")
    assert "map_location" in page.finding("Known cause")


def test_areas_are_in_proportion_to_bytes_in_light_and_dark(page):
    page.open(training())
    backgrounds = set()
    for _ in ("light", "dark"):
        backgrounds.add(page.find("body").value_of_css_property("background-color"))
        for chart in "#timeline", "#addresses":
            weights, forward = (page.pixels(chart, f"series-{i}") for i in range(2))
            assert forward / weights == pytest.approx(32 / 64 * 2 / 3, rel=0.1)
        page.find("#theme").click()
    assert len(backgrounds) == 2


def test_it_opens_dark_where_the_system_is(page):
    prefer(page.browser, "dark")
    page.open(training())
    assert page.find("html").get_attribute("data-theme") == "dark"


def test_dragging_zooms_and_a_double_click_resets(page):
    page.open(training())
    whole = page.span_ms()
    page.point("#timeline canvas").click_and_hold().move_by_offset(120, 0).release().perform()
    start, end = page.span_ms()
    assert start == pytest.approx(whole[1] / 2, rel=0.05)
    assert end - start == pytest.approx(whole[1] / 10, rel=0.1)
    page.find("#timeline canvas").send_keys(Keys.ARROW_RIGHT)
    assert page.span_ms()[0] > start
    page.point("#addresses canvas").double_click().perform()
    assert page.span_ms() == whole


def test_hovering_tells_what_is_there(page):
    page.open(training())
    assert re.search(r"held\s+256.00 MiB", page.tip("#timeline canvas"))
    assert WEIGHTS in page.tip("#addresses canvas", y=120)
    assert "cached by the framework" in page.tip("#addresses canvas", y=-120)
    assert re.search(r"Up to 32.00 MiB\s+allocations\s+12", page.tip("#sizes canvas"))
    assert "28.6%" in page.tip(f'.frame[aria-label="{FORWARD}"]')


def test_the_stack_is_by_owner_or_by_line_and_layers_can_be_hidden(page):
    page.open(training())
    assert page.texts("#timeline-legend > *") == [WEIGHTS, FORWARD, LOSS, "cached by the framework"]
    page.press("#stack-by", "By owner")
    assert page.texts("#timeline-legend > *") == ["tensors", "cached by the framework"]
    assert page.pixels("#timeline", "owner-0") and not page.pixels("#timeline", "series-0")
    assert page.pixels("#timeline", "framework-cache")
    page.press("#timeline-legend", "cached by the framework")
    assert not page.pixels("#timeline", "framework-cache")


def test_a_model_opens_stacked_by_category(page):
    page.open(Job().train(20, 20, 20))
    titles = ["parameters", "optimizer state", "gradients", "activations", "temporaries"]
    assert page.texts("#timeline-legend > *")[:5] == titles
    assert page.pixels("#timeline", "category-3")
    page.press("#stack-by", "By line")
    assert page.pixels("#timeline", "series-0") and not page.pixels("#timeline", "category-3")


def test_search_narrows_every_view(page):
    page.open(training())
    page.find("#search").send_keys("FORWARD")
    assert page.texts("#lines .name") == page.texts('.frame[data-match="true"]') == [FORWARD]
    for chart in "#timeline", "#addresses":
        assert page.pixels(chart, "series-1") and not page.pixels(chart, "series-0")
    page.find("#search").send_keys(Keys.ESCAPE)
    assert len(page.texts("#lines .name")) == 3


def test_the_table_sorts_both_ways(page):
    page.open(training())
    assert page.texts("#lines .name") == [WEIGHTS, FORWARD, LOSS]
    page.press("#lines", "At peak")
    assert page.texts("#lines .name") == [LOSS, FORWARD, WEIGHTS]
    page.press("#lines", "Allocations")
    assert page.texts("#lines .name")[-1] == WEIGHTS


def test_a_click_zooms_the_flame_graph(page):
    page.open(training())
    page.press("#flame", LOSS)
    assert set(page.texts(".frame")) == {"in use: 112.00 MiB", MAIN, LOSS}
    page.press("#flame", "in use")
    assert len(page.texts(".frame")) == 5


def test_each_kind_of_memory_has_its_own_view(page):
    trace = training()
    trace.alloc(8 * MIB, "cpu.py:1 in work", mem="host")
    page.open(trace)
    for title, line in ("pinned", "data.py:7 in load"), ("host", "cpu.py:1 in work"):
        page.press("#memories", title)
        assert page.texts("#lines .name") == [line]
        assert ("Peak held" in page.texts("#tiles dt")) == (title == "pinned")


def test_ranks_are_compared_and_can_be_opened(page, tmp_path):
    page.open(many_ranks(tmp_path / "run", 12, outlier=5))
    assert "rank 5" in page.finding("Outlier") and "eval.py:8" in page.finding("Outlier")
    assert page.texts("#ranks-table .name")[0].startswith("rank 5")
    assert page.pixels("#ranks-chart", "bad") and page.texts(".figure")[0] == "214.00 MiB"
    page.find("#process option:not(:checked)").click()
    assert page.texts(".figure")[0] == "112.00 MiB"
    page.press("#ranks-table", "Show more")
    assert len(page.texts("#ranks-table .name")) == 12


def test_a_summary_stretch_is_shown(page, tmp_path):
    page.open(in_summary(tmp_path))
    assert "MEMPOOL_TRACE_LIMIT" in page.finding("In summary")
    assert "in summary" in page.tip("#timeline canvas", x=560)


def test_a_notice_is_shown_as_text(page, tmp_path):
    trace = training()
    trace.define("notice", name="python_lines", text=HOSTILE)
    page.open(trace.save(tmp_path / "a.jsonl"))
    assert "<img src=x" in page.finding("Not traced")


def test_names_stay_text(page, tmp_path):
    name = f"a.py:1 in {HOSTILE}"
    for rank in range(2):
        trace = training(loss=name, argv=[HOSTILE], host=HOSTILE, role=HOSTILE, rank=rank, pid=rank)
        trace.save(tmp_path / f"run/{rank}.jsonl")
    page.open(tmp_path / "run")
    assert "<img src=x" in page.tip('.frame[aria-label^="a.py"]')
    assert name in page.texts("#lines .name")
    assert page.texts("img") == [] and page.browser.execute_script("return window.planted") is None


def test_a_run_without_allocations_says_so(page):
    page.open(Trace())
    assert "Nothing was allocated" in page.finding("Peak")
    assert not page.find("#memory-sections").is_displayed()


def test_holders_are_listed_as_text_with_their_notes(page):
    trace, sizes = training(), dict(bytes=64 * MIB, storages=3, viewed_bytes=64 * MIB)
    groups = [
        dict(path="__main__.kept[*]", kind="reference", **sizes | dict(viewed_bytes=MIB)),
        dict(path="<img src=x>.cache", kind="cycle", **sizes | dict(bytes=32 * MIB)),
    ]
    found = dict(t_ns=1, objects=9, found_bytes=96 * MIB, live_bytes=200 * MIB, groups=groups)
    trace.define("holders", at_failure=True, stopped=False, lacks_graphs=False, **found)
    page.open(trace)
    assert page.texts("#holders .path") == [group["path"] for group in groups]
    assert "views of only 1.00 MiB" in page.texts("#holders td")[0]
    assert "No path was found to 104.00 MiB" in page.find("#holders-note").text
    page.open(training())
    assert not page.find("#holders-section").is_displayed()


def test_the_tree_of_modules_shows_the_layer_that_differs_and_folds(page):
    page.open(uneven_model())
    assert page.texts("#modules .differs") == ["9.45\u00d7 the rest"]
    assert page.texts("#modules .leaf").count("up") == 2
    page.press("#modules", "{0-1,3-4}")
    assert page.texts("#modules .leaf").count("up") == 1
    page.open(training())
    assert not page.find("#modules-section").is_displayed()
