"""The whole page, with its WebAssembly on Chromium's software adapter."""

import json
import os
import re
import signal
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import expect
from visitor import NO_PICTURE, PHONE, browser_tab, colour, picture, verdicts

DONE = "5 of 5 results match the reference."


@pytest.fixture(scope="module")
def url() -> Iterator[str]:
    command = ["cargo", "xtask", "web", "--port", "0"]
    with subprocess.Popen(
        command,
        cwd=Path(__file__).parent,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline()).group()
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def test_a_visitor_on_a_phone_sees_each_operator_checked_and_timed(url: str) -> None:
    with browser_tab() as page:
        page.goto(url)
        status, problem = page.get_by_role("status"), page.get_by_role("alert")
        expect(status).to_contain_text("Compiling")
        expect(page.get_by_role("progressbar")).to_be_visible()
        expect(status).to_contain_text("results match")
        said = verdicts(page)
        timed = [text for text in said if re.fullmatch(r"Matches.* [\d.]+ ms a call.", text)]
        assert len(timed) == 5, said
        assert "swiftshader" in page.locator("#adapter").inner_text().lower()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

        page.set_input_files("#file", NO_PICTURE)
        expect(problem).to_contain_text("“notes.png” is not a picture")

        drop = """(bytes) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], "red.png"));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }"""
        page.evaluate(drop, list(picture(page, "red.png", (40, 30), ["red"])["buffer"]))
        expect(page.get_by_role("heading", name="red.png")).to_be_visible()
        expect(status).to_have_text(DONE)
        expect(problem).to_be_hidden()
        assert colour(page, "swirl") == [255, 0, 0, 255]


def test_a_failed_download_gets_advice(url: str) -> None:
    with browser_tab() as page:
        page.context.route("**/*.wasm", lambda route: route.abort())
        page.goto(url)
        expect(page.get_by_role("alert")).to_contain_text("The operators did not load. Check your")


def test_a_browser_without_an_adapter_is_told_to_turn_one_on(url: str) -> None:
    with browser_tab(["--disable-gpu", "--disable-software-rasterizer"]) as page:
        page.goto(url)
        expect(page.get_by_role("alert")).to_contain_text("Turn on hardware acceleration")
        expect(page.get_by_text("Choose a picture")).to_be_hidden()


def test_a_case_runs_in_the_browser_and_leaves_the_runtime_folder_empty(tmp_path: Path) -> None:
    options = {"op": "resize", "mode": "lanczos", "output_size": [3], "align_corners": True}
    tensor = {"dtype": "F32", "shape": [1, 1, 2], "data_offsets": [0, 8]}
    header = json.dumps({"__metadata__": {"one": json.dumps(options)}, "one/input": tensor})
    cases, results, runtime = (tmp_path / name for name in ("cases", "results", "runtime"))
    cases.write_bytes(struct.pack("<Q", len(header)) + header.encode() + struct.pack("<2f", 1, 3))
    runtime.mkdir()
    subprocess.run(
        ["cargo", "xtask", "run", cases, "--out", results, "--runtime", "browser"],
        cwd=Path(__file__).parent,
        env={**os.environ, "XDG_RUNTIME_DIR": str(runtime)},
        check=True,
    )
    assert struct.unpack("<3f", results.read_bytes()[-12:]) == pytest.approx((1, 2, 3))
    assert list(runtime.iterdir()) == []
