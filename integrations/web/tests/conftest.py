"""Settings for all of the page's tests."""

from playwright.sync_api import expect

# A software adapter compiles kernels slowly.
expect.set_options(timeout=300_000)
