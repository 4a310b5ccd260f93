"""A visitor on a phone, in headless Chromium, and the pictures that they bring."""

import base64
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from playwright.sync_api import FilePayload, Page, ViewportSize, sync_playwright

WEBGPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]
PHONE: ViewportSize = {"width": 360, "height": 740}
NO_PICTURE: FilePayload = {"name": "notes.png", "mimeType": "image/png", "buffer": b"no picture"}


@contextmanager
def browser_tab(flags: Sequence[str] = WEBGPU) -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        yield browser.new_page(viewport=PHONE)


def picture(page: Page, name: str, size: tuple[int, int], stripes: list[str]) -> FilePayload:
    """A PNG or a JPEG, by its name, with equal stripes of these colours along its longer side."""
    kind = "image/jpeg" if name.endswith(".jpg") else "image/png"
    draw = """([kind, [width, height], stripes]) => {
        const canvas = Object.assign(document.createElement("canvas"), { width, height });
        const [context, length] = [canvas.getContext("2d"), Math.max(width, height) / stripes.length];
        stripes.forEach((colour, index) => {
            context.fillStyle = colour;
            if (width > height) context.fillRect(index * length, 0, length, height);
            else context.fillRect(0, index * length, width, length);
        });
        return canvas.toDataURL(kind, 1).split(",")[1];
    }"""
    encoded = page.evaluate(draw, [kind, list(size), stripes])
    return {"name": name, "mimeType": kind, "buffer": base64.b64decode(encoded)}


def colour(page: Page, title: str, x: float = 0.5, y: float = 0.5) -> list[int]:
    """The RGBA of a panel, at these fractions of its width and height."""
    read = """(canvas, [x, y]) =>
        [...canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data]"""
    return list(page.get_by_role("img", name=title).evaluate(read, [x, y]))


def verdicts(page: Page) -> list[str]:
    """What the page says of each step."""
    return page.locator(".verdict").all_inner_texts()[1:]
