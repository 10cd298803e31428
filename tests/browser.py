"""Headless Chromium, for the report and the exports."""

import contextlib
import shutil

from selenium import webdriver

WIDTH, HEIGHT = 1400, 1000


@contextlib.contextmanager
def chromium():
    """A browser in which no host name resolves, so nothing can come from the network."""
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in [
        "--headless",
        "--no-sandbox",  # it refuses to run as root with one
        "--disable-dev-shm-usage",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--hide-scrollbars",
        f"--window-size={WIDTH},{HEIGHT}",
    ]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def prefer(driver, scheme):
    """Makes the system seem to be set to "light" or "dark"."""
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
