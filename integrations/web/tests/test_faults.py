"""The page around a stand-in for its WebAssembly, which can be made to fail, wait or hang."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from playwright.sync_api import Page, expect
from visitor import NO_PICTURE, browser_tab, colour, picture, verdicts

HERE = Path(__file__).parent
DONE = "3 of 3 results match the reference."
MATCHES = "Matches the reference. 1.00 ms a call."
LISTEN = """
    window.steps = [];
    window.standIn = new BroadcastChannel("stand-in");
    standIn.onmessage = ({ data }) => steps.push(data);
"""
RELEASE = "standIn.postMessage('go on')"

Visit = Callable[..., Page]


@pytest.fixture(scope="module")
def tab() -> Iterator[Page]:
    with browser_tab() as page:
        page.clock.install()
        page.add_init_script(LISTEN)
        yield page


@pytest.fixture
def visit(tab: Page, tmp_path: Path) -> Iterator[Visit]:
    """Opens the page with these faults of `stand_in.js`, and perhaps without one of its files."""
    shutil.copytree(HERE.parent / "page", tmp_path, dirs_exist_ok=True)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever).start()

        def go(without: str | None = None, **faults: str) -> Page:
            code = f"const FAULTS = {json.dumps(faults)};\n{(HERE / 'stand_in.js').read_text()}"
            (tmp_path / "cubeconv_web.js").write_text(code)
            if without:
                (tmp_path / without).unlink()
            tab.goto(f"http://127.0.0.1:{server.server_port}/")
            return tab

        yield go
        server.shutdown()


def plans(page: Page) -> list[str]:
    return page.locator(".plan").all_text_contents()[1:]


def wait_for_step(page: Page, step: str) -> None:
    page.wait_for_function("(step) => steps.includes(step)", arg=step)


@pytest.mark.parametrize(
    ("fault", "message"), [("panics", "panicked at steps.rs"), ("throws", "element 7 differs")]
)
def test_a_failure_stays_under_its_own_operator(visit: Visit, fault: str, message: str) -> None:
    page = visit(first=fault)
    expect(page.get_by_role("status")).to_have_text("2 of 3 results match the reference.")
    failed, *others = verdicts(page)
    assert failed.startswith("Failed:") and message in failed
    assert others == [MATCHES] * 2
    assert plans(page) == ["", "second of 0", "third of 0"]


def test_a_reply_to_another_request_is_ignored(visit: Visit) -> None:
    page = visit(first="strays")
    expect(page.get_by_role("status")).to_have_text(DONE)
    assert plans(page) == ["first of 0", "second of 0", "third of 0"]


def test_a_step_that_never_answers_is_given_up_and_the_page_goes_on(visit: Visit) -> None:
    page = visit(second="hangs")
    wait_for_step(page, "second of 0")
    page.clock.fast_forward("01:00")
    expect(page.get_by_role("alert")).to_contain_text("then choose a picture or reload the page")
    expect(page.get_by_role("status")).to_have_text("2 of 3 results match the reference.")
    assert plans(page) == ["first of 0", "", "third of 0"]

    page.set_input_files("#file", picture(page, "red.png", (8, 8), ["red"]))
    expect(page.get_by_role("status")).to_have_text(DONE)
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("lost", ["main.js", "runner.js", "worker.js", "cubeconv_web.js"])
def test_a_script_that_does_not_arrive_gets_advice(visit: Visit, lost: str) -> None:
    page = visit(without=lost)
    expect(page.get_by_text("Check your connection, and reload the page.")).to_be_visible()


def test_a_slow_start_gets_advice_and_keeps_a_picture_chosen_meanwhile(visit: Visit) -> None:
    page = visit(load="waits")
    page.set_input_files("#file", picture(page, "red.png", (8, 8), ["red"]))
    expect(page.get_by_role("status")).to_contain_text("“red.png” is next")
    page.clock.fast_forward("01:00")
    expect(page.get_by_role("alert")).to_contain_text("then wait or reload the page")
    wait_for_step(page, "load")
    page.evaluate(RELEASE)
    expect(page.get_by_role("status")).to_have_text(DONE)
    expect(page.get_by_role("alert")).to_be_hidden()
    assert plans(page) == ["first of 255", "second of 255", "third of 255"]


def test_the_newest_picture_is_shown_at_once_and_runs_next(visit: Visit) -> None:
    page = visit(first="waits")
    wait_for_step(page, "first of 0")
    for name, red in [("older.png", 100), ("newer.png", 200)]:
        page.set_input_files("#file", picture(page, name, (8, 8), [f"rgb({red} 0 0)"]))
        expect(page.get_by_role("heading", name=name)).to_be_visible()
        expect(page.get_by_role("status")).to_contain_text(f"“{name}” is next")
    page.evaluate(RELEASE)
    expect(page.get_by_role("status")).to_have_text(DONE)
    newer = ["first of 200", "second of 200", "third of 200"]
    wait_for_step(page, newer[-1])
    assert page.evaluate("steps") == ["load", "first of 0", *newer]
    assert plans(page) == newer


@pytest.mark.parametrize(
    ("name", "size", "stripes", "expected"),
    [
        ("wide.jpg", (900, 300), ["red", "blue", "lime"], [0, 0, 255, 255]),
        ("tall.png", (50, 150), ["red", "transparent", "lime"], [255, 255, 255, 255]),
        ("dot.png", (1, 1), ["red"], [255, 0, 0, 255]),
    ],
)
def test_a_picture_is_cropped_to_its_middle_on_white(
    visit: Visit, name: str, size: tuple[int, int], stripes: list[str], expected: list[int]
) -> None:
    page = visit()
    expect(page.get_by_text("It is cropped to the square in its middle.")).to_be_visible()
    page.set_input_files("#file", picture(page, name, size, stripes))
    expect(page.get_by_role("heading", name=name)).to_be_visible()
    expect(page.get_by_role("status")).to_have_text(DONE)
    expect(page.get_by_text("Cropped to its middle.", exact=True)).to_have_count(
        int(size[0] != size[1])
    )
    for corner in (0.1, 0.9):
        # A JPEG's colours are rounded on their way through YCbCr.
        assert colour(page, "third", corner, corner) == pytest.approx(expected, abs=2)


def test_the_chooser_shows_the_keyboard_s_focus(visit: Visit) -> None:
    page = visit()
    expect(page.locator("#drop")).to_have_css("outline-style", "none")
    page.keyboard.press("Tab")
    expect(page.locator("#file")).to_be_focused()
    expect(page.locator("#drop")).to_have_css("outline-style", "solid")


def test_a_complaint_is_brought_into_view(visit: Visit) -> None:
    page = visit()
    expect(page.get_by_role("status")).to_have_text(DONE)
    page.evaluate("document.body.style.paddingBottom = '200vh'; scrollTo(0, 2 * innerHeight)")
    expect(page.get_by_role("status")).not_to_be_in_viewport()
    page.set_input_files("#file", NO_PICTURE)
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
