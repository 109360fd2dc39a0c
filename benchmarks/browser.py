"""Headless Chromium, and a server for it to visit. The tests use them too."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement
from starlette.types import ASGIApp

from pyrapool.deploy.service import listen

FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
)


def has_chromium() -> bool:
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


def open_chromium() -> webdriver.Chrome:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS.split() + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


@contextmanager
def serving(app: ASGIApp) -> Iterator[str]:
    """Serves `app` from a thread of this process for the length of the block, and yields its address."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with listen("127.0.0.1", 0) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        (thread := Thread(target=server.run, args=([listener],))).start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


def find(browser: webdriver.Chrome, selector: str) -> list[WebElement]:
    return browser.find_elements(By.CSS_SELECTOR, selector)


def texts(browser: webdriver.Chrome, selector: str) -> list[str]:
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map((each) => each.innerText)", selector
    )


def resize(browser: webdriver.Chrome, width: int) -> None:
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
