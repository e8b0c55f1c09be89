"""A page object that operates the viewer through its UI, and reads its output from SVG exports and screenshots."""

import io
import re
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from matplotlib.colors import to_hex
from PIL import Image

import sctrees as sct

N_CELLS = 60
TIMEOUT_MS = 300_000  # software WebGL on a busy machine is slow


def create_small_dataset(n_genes=30):
    """Simulate cells on a known tree. `obs["id"]` gives each cell a unique color, which identifies its dot."""
    adata = sct.datasets.counts_on_tree(N_CELLS, n_genes)
    for slot in (adata.obs, adata.uns):
        for name in [name for name in slot if name.startswith("truth")]:
            slot[name.replace("truth", "bonsai")] = slot.pop(name)
    adata.uns["bonsai"]["written"] = np.array(
        [line.replace("truth", "bonsai") for line in adata.uns["bonsai"]["written"]], object
    )
    del adata.obsm["X_truth"]
    adata.obs["id"] = pd.Categorical(adata.obs_names, categories=adata.obs_names)
    adata.uns["id_colors"] = [to_hex((i % 4 / 4, i // 4 % 4 / 4, i // 16 / 4)) for i in range(N_CELLS)]
    adata.obs["weight"] = np.arange(N_CELLS) / 4
    adata.obsm["X_umap"] = np.c_[np.arange(N_CELLS) % 8, np.arange(N_CELLS) // 8].astype(float)
    return adata


def assert_same_geometry(pixels, position, *, stretched=False):
    """Assert `pixels` equal `position` within 0.05 pixels, up to translation and scale (per axis if `stretched`)."""
    pixels = (pixels - pixels.mean(axis=0)) * [1, -1]
    position = position - position.mean(axis=0)
    axis = 0 if stretched else None
    np.testing.assert_allclose(pixels, position * pixels.std(axis=axis) / position.std(axis=axis), atol=0.05)


class ViewerDriver:
    download_directory = None  # set for Firefox, whose downloads of blobs Playwright does not report

    def __init__(self, page, adata):
        self.page = page
        self.adata = adata
        self.root = page.locator(".sct-explorer")

    def wait_until_idle(self):
        self.root.wait_for()
        busy_elements = self.page.locator(".sct-explorer[aria-busy=true], .sct-explorer [aria-busy=true]")
        busy_elements.first.wait_for(state="detached")
        return self

    def get_control(self, name):
        return self.root.get_by_label(name, exact=True)

    def click_button(self, name):
        self.root.get_by_role("button", name=name, exact=True).first.click()
        return self.wait_until_idle()

    def select_option(self, menu, option):
        self.get_control(menu).and_(self.page.locator("select")).select_option(label=option)
        return self.wait_until_idle()

    def highlight_category(self, category, **options):
        self.root.get_by_title(f"Highlight {category}", exact=True).click(**options)
        return self.wait_until_idle()

    def type_text(self, name, text):
        """Replace the text of an input by key presses; in Firefox, `fill` does not cause the same events."""
        control = self.get_control(name)
        control.click()
        control.press("Control+a")
        control.press_sequentially(text)

    def search(self, text):
        self.type_text("Search", text)
        self.root.get_by_role("listbox").get_by_role("option").first.wait_for()
        self.get_control("Search").press("Enter")
        return self.wait_until_idle()

    def _download_by_polling(self, button):
        self.click_button(button)
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        # While it downloads, Firefox has an empty placeholder and a partial file.
        while (
            len(paths := list(self.download_directory.iterdir())) != 1
            or paths[0].suffix == ".part"
            or not paths[0].stat().st_size
        ):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        content = paths[0].read_bytes()
        paths[0].unlink()
        return content

    def download_file(self, button):
        if self.download_directory:
            return self._download_by_polling(button)
        with self.page.expect_download() as download:
            self.click_button(button)
        return Path(download.value.path()).read_bytes()

    def download_table(self, button="Save CSV"):
        return pd.read_csv(io.BytesIO(self.download_file(button)), keep_default_na=False, dtype={"cell": str})

    def get_selected_cells(self):
        return set(self.download_table()["cell"])

    def download_svg(self):
        return ElementTree.fromstring(self.download_file("SVG"))

    def get_dots(self, pane=0):
        """Return the centers, radii and colors of the dots, in draw order."""
        circles = self.download_svg().findall("{*}svg")[pane].find("{*}g[@class='cells']")
        dots = pd.DataFrame([circle.attrib for circle in circles], columns=["cx", "cy", "r", "fill"])
        return dots.astype({"cx": float, "cy": float, "r": float})

    def get_positions(self, pane=0):
        """Return each cell's pixel, or NaN outside the viewport. Requires coloring by `id` and an empty selection."""
        return self.get_dots(pane).set_index("fill").reindex(self.adata.uns["id_colors"])[["cx", "cy"]].to_numpy()

    def get_labels(self, pane=0):
        """Return the pixel of each label, by its text."""
        texts = self.download_svg().findall("{*}svg")[pane].findall("{*}text[@class='sct-label']")
        return {text.text: np.array([text.get("x"), text.get("y")], float) for text in texts}

    def get_branches(self):
        """Return the endpoints of the line segments, (n_segments, 2, 2), by color."""
        coordinates = {}
        for path in self.download_svg().find("{*}svg/{*}g[@class='branches']"):
            coordinates.setdefault(path.get("stroke"), []).extend(re.findall(r"-?[\d.]+", path.get("d")))
        return {color: np.array(numbers, float).reshape(-1, 2, 2) for color, numbers in coordinates.items()}

    def get_canvas(self, pane=0):
        return self.root.locator("canvas").nth(pane)

    def get_size(self, pane=0):
        box = self.get_canvas(pane).bounding_box()
        return np.array([box["width"], box["height"]])

    def move_pointer(self, pixel, pane=0):
        box = self.get_canvas(pane).bounding_box()
        self.page.mouse.move(box["x"] + pixel[0], box["y"] + pixel[1])
        return self.page.mouse

    def click_pixel(self, pixel, pane=0):
        mouse = self.move_pointer(pixel, pane)
        mouse.down()
        mouse.up()
        return self.wait_until_idle()

    def drag_pointer(self, pixels, pane=0):
        self.get_canvas(pane).scroll_into_view_if_needed()
        self.move_pointer(pixels[0], pane).down()
        for pixel in pixels[1:]:
            self.move_pointer(pixel, pane)
        self.page.mouse.up()
        return self.wait_until_idle()

    def scroll(self, pixel, distance):
        self.get_canvas().evaluate("canvas => canvas.addEventListener('wheel', () => (canvas.id = 'scrolled'))")
        self.move_pointer(pixel).wheel(0, distance)  # returns before the page handles the event
        self.page.locator("#scrolled").wait_for()
        return self.wait_until_idle()

    def read_tooltip(self, pixel, containing):
        self.move_pointer(pixel)
        tooltip = self.root.get_by_role("tooltip").filter(has_text=containing)
        tooltip.wait_for()
        return tooltip.inner_text()

    def take_screenshot(self):
        return np.asarray(Image.open(io.BytesIO(self.get_canvas().screenshot(caret="initial"))).convert("RGB"))

    def read_scale_limits(self):
        return [float(self.get_control(f"Scale {end}").input_value()) for end in ("minimum", "maximum")]

    def read_status(self):
        return self.root.get_by_role("status").last.inner_text()

    def read_text(self, panel):
        return self.get_control(panel).inner_text()
