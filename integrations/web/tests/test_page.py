"""Drives the page in headless Chromium, as a visitor would. The README has the command."""

import base64
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

WEBGPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]
PHONE = {"width": 360, "height": 740}
DONE = "5 of 5 results match the reference."
expect.set_options(timeout=300_000)


@pytest.fixture(scope="module")
def url():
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


@contextmanager
def visit(url, flags):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport=PHONE)
        page.goto(url)
        yield page


def red_png(page):
    draw = """() => {
        const canvas = Object.assign(document.createElement("canvas"), { width: 40, height: 30 });
        Object.assign(canvas.getContext("2d"), { fillStyle: "red" }).fillRect(0, 0, 40, 30);
        return canvas.toDataURL().split(",")[1];
    }"""
    return base64.b64decode(page.evaluate(draw))


def test_a_visitor_on_a_phone_sees_each_operator_checked_and_timed(url):
    with visit(url, WEBGPU) as page:
        status, problem = page.get_by_role("status"), page.get_by_role("alert")
        expect(status).to_contain_text("Compiling")
        expect(page.get_by_role("progressbar")).to_be_visible()
        expect(status).to_contain_text("results match")
        verdicts = page.locator(".verdict").all_inner_texts()[1:]
        assert [bool(re.fullmatch(r"Matches.* [\d.]+ ms a call.", text)) for text in verdicts] == [
            True
        ] * 5, verdicts
        assert "swiftshader" in page.locator("#adapter").inner_text().lower()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

        notes = {"name": "notes.png", "mimeType": "image/png", "buffer": b"no picture"}
        page.set_input_files("#file", notes)
        expect(problem).to_contain_text("“notes.png” is not a picture")

        drop = """(bytes) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], "red.png"));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }"""
        page.evaluate(drop, list(red_png(page)))
        expect(page.get_by_role("heading", name="red.png")).to_be_visible()
        expect(status).to_have_text(DONE)
        expect(problem).to_be_hidden()
        middle = "(canvas) => [...canvas.getContext('2d').getImageData(128, 128, 1, 1).data]"
        assert page.get_by_role("img", name="swirl").evaluate(middle) == [255, 0, 0, 255]


def test_a_browser_without_webgpu_is_told_so(url):
    with visit(url, ["--disable-gpu", "--disable-software-rasterizer"]) as page:
        expect(page.get_by_role("alert")).to_contain_text("This browser offers no WebGPU")
        expect(page.get_by_text("Choose a picture")).to_be_hidden()
