"""Regenerate the images in docs/images. Requires the `browser` extra and chromium on PATH."""

import io
import shutil
import tempfile
from pathlib import Path

import scanpy as sc
from common import read_dataset
from explorer import WAIT_UNTIL_IDLE
from matplotlib import pyplot as plt
from matplotlib.colors import TABLEAU_COLORS
from PIL import Image
from playwright.sync_api import sync_playwright
from trees import run_scanpy_workflow

import sctrees as sct

IMAGE_DIRECTORY = Path(__file__).resolve().parents[1] / "docs/images"


def save_quantized(png, name):
    image = Image.open(png).convert("RGB")
    image.quantize(256, Image.Quantize.FASTOCTREE).save(IMAGE_DIRECTORY / f"{name}.png", optimize=True)


def save_figure(figure, name):
    png = io.BytesIO()
    figure.savefig(png, dpi=150, bbox_inches="tight")
    save_quantized(png, name)


def save_plots(pbmc):
    pbmc.uns["cell_type_colors"] = [color for name, color in TABLEAU_COLORS.items() if name != "tab:gray"]
    figure, (tree_ax, umap_ax) = plt.subplots(1, 2, figsize=(11.5, 6), width_ratios=[5, 3], layout="constrained")
    sct.pl.tree(pbmc, "cell_type", legend_loc="on data", title="Bonsai", ax=tree_ax)
    sc.pl.umap(pbmc, color="cell_type", size=14, legend_loc=None, frameon=False, title="UMAP", ax=umap_ax, show=False)
    tree_ax.set_anchor("N")
    umap_ax.set_aspect("equal", "datalim")
    save_figure(figure, "bonsai_pbmc3k")
    save_figure(sct.pl.tree(pbmc, groupby="cell_type", genes=3, show=False)[0].figure, "summary_pbmc3k")


def save_screenshot(page, name):
    page.mouse.move(0, 0)
    page.evaluate(WAIT_UNTIL_IDLE)
    save_quantized(io.BytesIO(page.screenshot()), name)


def save_explorer_screenshots(pbmc, baron):
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        path = Path(directory) / "tree.html"
        page = browser.new_page(viewport={"width": 1200, "height": 700}, device_scale_factor=1.25)
        sct.io.write_html(pbmc, path, "cell_type")
        page.goto(path.as_uri())
        save_screenshot(page, "explorer_pbmc3k")

        sct.io.write_html(baron, path, "cell_type", disk=True)
        page.set_viewport_size({"width": 1000, "height": 860})
        page.goto(path.as_uri())
        page.get_by_title("Highlight delta").click()
        for button in ("Set A", "Find markers", "Clear"):
            page.get_by_role("button", name=button, exact=True).click()
        save_screenshot(page, "explorer_baron")


def main():
    pbmc = sct.tl.bonsai(read_dataset("pbmc3k"), copy=True)
    pbmc.obsm["X_umap"] = run_scanpy_workflow(read_dataset("pbmc3k")).obsm["X_umap"]
    sct.tl.support(pbmc)
    save_plots(pbmc)
    save_explorer_screenshots(pbmc, sct.tl.bonsai(read_dataset("baron_pancreas"), copy=True))


if __name__ == "__main__":
    main()
