"""The widget, in a real JupyterLab on the loopback address."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from explorer.driver import TIMEOUT_MS, ViewerDriver

import sctrees as sct

pytestmark = pytest.mark.needs("playwright", "anywidget", "jupyterlab")

NOTEBOOK_CELLS = [
    "import anndata, sctrees as sct\n"
    "adata = anndata.read_h5ad('cells.h5ad')\n"
    "viewer = sct.pl.explore(adata, 'id', height=420)\n"
    "viewer",
    "print('mask:', *adata.obs_names[viewer.selection])\nprint('obs:', *adata.obs_names[adata.obs['saved']])",
    "viewer.selection = {'clade': 'clade 2'}",
    "import os, time\nwhile not os.path.exists('resume'): time.sleep(0.05)",
    "print('queued:', *adata.obs_names[viewer.selection])",
    "adata.obs['saved'] = 'rewritten'",
]

# JupyterLab reports an idle kernel before the session is ready, and discards executions until then.
KERNEL_IS_READY = """() => {
  const context = window.jupyterapp?.shell.currentWidget?.sessionContext;
  return context?.isReady && context.kernelDisplayStatus === "idle";
}"""
RUN_CELL = """(index) => {
  jupyterapp.shell.currentWidget.content.activeCellIndex = index;
  jupyterapp.commands.execute("notebook:run-cell");
}"""


@pytest.fixture
def notebook_url(browser, adata, tmp_path):
    adata.write_h5ad(tmp_path / "cells.h5ad")
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    notebook = {
        "cells": [{**cell, "source": source} for source in NOTEBOOK_CELLS],
        "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    (tmp_path / "tree.ipynb").write_text(json.dumps(notebook))
    settings = tmp_path / "home/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false", "checkForUpdates": false}')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        token = secrets.token_hex()
    directory_variables = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | dict.fromkeys(directory_variables, str(tmp_path / "home")) | {"JUPYTER_TOKEN": token}
    options = ["--ip=127.0.0.1", f"--port={port}", "--port-retries=0", "--no-browser", "--allow-root"]
    options += ["--expose-app-in-browser"]
    options += ["--LabApp.extension_manager=readonly", "--ServerApp.jpserver_extensions=jupyter_lsp=False"]
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=environment) as server:
        try:
            deadline = time.monotonic() + TIMEOUT_MS / 1000
            while not list(tmp_path.glob("home/jpserver-*-open.html")):
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/doc/tree/tree.ipynb?token={token}"
        finally:
            server.terminate()


def test_widget_in_jupyterlab(notebook_url, page, adata, tmp_path):
    errors = []
    server = notebook_url.partition("/doc/")[0]
    # The widget's script is loaded from a blob; errors from elsewhere are JupyterLab's own.
    page.on("pageerror", lambda error: "blob:" in (error.stack or "") and errors.append(error.stack))
    page.on("request", lambda request: request.url.startswith((server, "blob:", "data:")) or errors.append(request.url))
    page.set_viewport_size({"width": 1300, "height": 900})
    page.goto(notebook_url)
    page.wait_for_function(KERNEL_IS_READY)

    def run_cell(index):
        page.evaluate(RUN_CELL, index)

    run_cell(0)
    viewer = ViewerDriver(page, adata).wait_until_idle()
    pixels = viewer.get_positions(1)
    (left, top) = pixels[16] - 8
    (right, bottom) = pixels[2] + 8
    viewer.click_button("Lasso").drag_pointer([(left, top), (right, top), (right, bottom), (left, bottom)], pane=1)
    inside = adata.obs_names[(adata.obsm["X_umap"] <= 2).all(axis=1)]

    viewer.get_control("Column name").fill("clade")
    assert "exists already" in viewer.click_button("Save to obs").read_status()
    viewer.get_control("Column name").clear()
    viewer.get_control("Column name").press_sequentially("saved")  # outside the widget, these keys are shortcuts
    viewer.click_button("Save to obs")
    run_cell(1)
    printed = page.locator(".jp-OutputArea-output", has_text="obs:").filter(has_text="mask:").inner_text()
    assert printed.splitlines() == [f"{label}: {' '.join(inside)}" for label in ("mask", "obs")]

    assert viewer.read_status().startswith("Saved as")
    assert "True" in viewer.select_option("Colour", "saved").read_text("Legend")
    page.mouse.move(0, 0)
    run_cell(5)
    page.locator(".jp-InputPrompt", has_text="[3]").wait_for()
    viewer.root.hover()
    viewer.get_control("Legend").get_by_text("rewritten").wait_for()
    viewer.select_option("Colour", "id")

    run_cell(3)
    viewer.highlight_category("cell1").highlight_category("cell2")
    run_cell(4)
    (tmp_path / "resume").touch()
    assert page.locator(".jp-OutputArea-output", has_text="queued:").inner_text().strip() == "queued: cell2"
    assert viewer.get_selected_cells() == {"cell2"}
    assert "Saved" not in viewer.read_status()

    run_cell(2)
    clade = adata.obs["clade"] == "clade 2"
    viewer.root.get_by_text(f"{clade.sum()} cells selected").wait_for()
    # The click that focuses the canvas preserves the selection.
    assert viewer.click_pixel((3, 3)).read_text("Selection").startswith(f"{clade.sum()} cells selected")
    table = viewer.click_button("Find markers").download_table("Save scores").set_index("gene")
    sct.tl.markers(adata, "clade")
    expected = sct.get.markers(adata, "clade 2").set_index("gene")[table.columns]
    assert list(table.index) == list(expected.index)
    np.testing.assert_allclose(table, expected, rtol=1e-3, atol=1e-9)

    counts = adata[:, "gene12"].X.toarray()
    assert viewer.search("gene12").read_scale_limits() == [counts.min(), counts.max()]
    assert viewer.select_option("Size", "gene12").get_dots()["r"].nunique() > 3

    viewer.click_pixel((3, 3))
    page.keyboard.press("b")  # outside the viewer, this inserts a cell
    page.keyboard.press("Control+s")
    page.wait_for_function("!jupyterapp.shell.currentWidget.context.model.dirty")
    assert len(json.loads((tmp_path / "tree.ipynb").read_text())["cells"]) == len(NOTEBOOK_CELLS)

    page.evaluate("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
    page.locator("body[data-jp-theme-light=false]").wait_for(state="attached")
    hint_color = viewer.get_control("Search").evaluate("input => getComputedStyle(input, '::placeholder').color")
    assert hint_color == "rgb(107, 114, 124)"

    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    viewer.root.get_by_text("The kernel has stopped").wait_for()
    assert errors == []
