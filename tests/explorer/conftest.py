import os
import shutil

import pytest
from conftest import _skip_unless_strict
from explorer.driver import TIMEOUT_MS, ViewerDriver, create_small_dataset

import sctrees as sct

# Headless Chromium logs this when it reads a frame back from its software GPU.
CHROMIUM_GPU_WARNING = "GPU stall due to ReadPixels"
# Firefox logs the hash of `body {}`, which Playwright inserts for a screenshot, when the page's policy blocks it.
SCREENSHOT_STYLE_HASH = "YjaKGiklmzC6wjXA513HAMmzus8VE61XCOT+SmwNZWA="
ANNOTATIONS = ["id", "clade", "weight", "side", "number"]


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    from playwright.sync_api import sync_playwright

    program = os.environ.get("SCTREES_TEST_BROWSER", "chromium")
    if not (path := shutil.which(program)):
        _skip_unless_strict(f"needs {program} on PATH")
    with sync_playwright() as playwright:
        if "firefox" in program:  # this channel drives an unpatched Firefox, which has WebGL only with a display
            ViewerDriver.download_directory = tmp_path_factory.mktemp("downloads")
            options = {
                "downloads_path": ViewerDriver.download_directory,
                "channel": "moz-firefox",
                "firefox_user_prefs": {
                    "webgl.force-enabled": True,
                    "focusmanager.testmode": True,  # without a window manager, the window may lack focus
                    "browser.download.alwaysOpenPanel": False,  # the panel would take the focus
                },
            }
            instance = playwright.firefox.launch(executable_path=path, timeout=TIMEOUT_MS, headless=False, **options)
        else:
            instance = playwright.chromium.launch(executable_path=path, timeout=TIMEOUT_MS)
        yield instance
        instance.close()


@pytest.fixture(scope="package")
def context(browser):
    context = browser.new_context(viewport={"width": 1000, "height": 620})
    context.set_default_timeout(TIMEOUT_MS)
    return context


@pytest.fixture
def page(context):
    page = context.new_page()
    yield page
    page.close()


@pytest.fixture
def adata():
    return create_small_dataset()


@pytest.fixture
def open_viewer(page, adata, tmp_path):
    """A function that opens a page of `adata`. A network request, console message or page error fails the test."""
    path = tmp_path / "tree.html"
    violations = []
    allowed_prefixes = (path.as_uri(), "blob:", "data:")
    page.on("request", lambda request: request.url.startswith(allowed_prefixes) or violations.append(request.url))
    page.on("console", lambda message: CHROMIUM_GPU_WARNING in message.text or violations.append(message.text))
    page.on("pageerror", lambda error: violations.append(error.stack))

    def open_page(data=adata, color="id", **options):
        sct.io.write_html(
            data, path, color, **{"basis": False, "obs": data.obs.columns.intersection(ANNOTATIONS), **options}
        )
        page.goto(path.as_uri())
        return ViewerDriver(page, data).wait_until_idle()

    yield open_page
    assert [text for text in violations if SCREENSHOT_STYLE_HASH not in text] == []
