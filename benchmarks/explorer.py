"""The offline page as the tree grows: its size, and the time to write it, open it and drag it in headless Chromium.

Requires the `browser` extra and chromium on PATH.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from common import print_header, print_row, time_call
from playwright.sync_api import sync_playwright

import sctrees as sct

CELL_COUNTS = (100_000, 1_000_000)
WAIT_UNTIL_IDLE = """async () => {
  while (document.querySelector("[aria-busy=true]")) await new Promise(requestAnimationFrame);
}"""
# Reading a pixel blocks until the GPU process has drawn the frame.
WAIT_FOR_FRAME = """async (canvas) => {
  await new Promise(requestAnimationFrame);
  const gl = canvas.getContext("webgl2");
  gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4));
}"""
TIME_FRAMES = f"""async (canvas, count) => {{
  const times = [];
  for (let i = 0; i < count; i++) {{
    const start = performance.now();
    canvas.dispatchEvent(new PointerEvent("pointermove", {{ clientX: 310 + 3 * i, clientY: 300, bubbles: true }}));
    await ({WAIT_FOR_FRAME})(canvas);
    times.push(performance.now() - start);
  }}
  return times;
}}"""


def simulate_atlas(n_cells):
    """Simulate cells on a binary tree, with random barcodes (which compress worst), an embedding and 30 genes."""
    adata = sct.datasets.counts_on_tree(n_cells, 30, depth=100)
    rng = np.random.default_rng(0)
    barcodes = rng.choice(list("ACGT"), (n_cells, 16)).view("U16").ravel()
    adata.obs_names = [f"{barcode}-{i % 100 + 1}" for i, barcode in enumerate(barcodes)]
    adata.obsm["X_umap"] = adata.layers.pop("true_log_fold_change")[:, :2].copy()
    return adata


def write_page(adata, path):
    sct.io.write_html(adata, path, "clade", key="truth")


def measure_page(browser, path):
    """Return seconds to open, milliseconds per frame of a drag (flat, disk), and seconds to full detail after it."""
    page = browser.new_page(viewport={"width": 1200, "height": 700})
    page.set_default_timeout(0)
    canvas = page.locator("canvas").first

    def wait_until_idle():
        page.evaluate(WAIT_UNTIL_IDLE)
        for pane in page.locator("canvas:visible").all():
            pane.evaluate(WAIT_FOR_FRAME)

    def measure_drag():
        page.mouse.move(300, 300)
        page.mouse.down()
        frame_ms = float(np.median(canvas.evaluate(TIME_FRAMES, 60)))
        return frame_ms, time_call(lambda: (page.mouse.up(), wait_until_idle()))[1]

    open_seconds = time_call(lambda: (page.goto(path.as_uri()), wait_until_idle()))[1]
    flat_ms, detail_seconds = measure_drag()
    page.get_by_label("Disk", exact=True).check()
    wait_until_idle()
    disk_ms, _ = measure_drag()
    page.close()
    return open_seconds, flat_ms, disk_ms, detail_seconds


def main():
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        path = Path(directory) / "tree.html"
        write_page(simulate_atlas(1000), path)  # compiles the kernels
        measure_page(browser, path)  # starts the GPU process
        print_header(
            "Cells", "File (MB)", "Write (s)", "Open (s)", "Frame, flat (ms)", "Frame, disk (ms)", "Detail (s)"
        )
        results = []
        for n_cells in CELL_COUNTS:
            _, write_seconds = time_call(write_page, simulate_atlas(n_cells), path)
            results.append([path.stat().st_size / 1e6, write_seconds, *measure_page(browser, path)])
            print_row(f"{n_cells:,}", *results[-1])
        print_row("Ratio", *np.divide(results[1], results[0]))


if __name__ == "__main__":
    main()
