"""Sphinx settings. The build uses no network, so there is no intersphinx."""

import os
import shutil
from importlib.metadata import version as installed_version
from pathlib import Path

project = "sctrees"
release = installed_version("sctrees")

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "sphinx_copybutton"]
templates_path = ["_templates"]
exclude_patterns = ["_build", "**.ipynb_checkpoints"]
default_role = "literal"
nitpicky = True

# The API pages follow each module's `__all__`, so a new public name needs no entry here.
autosummary_ignore_module_all = False
autosummary_imported_members = True
autodoc_member_order = "bysource"
autodoc_typehints = "none"
nitpick_ignore_regex = [("py:class", r"gpflow\..*")]  # in the docstrings that the classes of `gp` inherit
napoleon_google_docstring = False
napoleon_use_param = False
napoleon_custom_sections = ["Returns"]  # as in scanpy: prose and a list of slots, not types

myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 900  # on a new machine, the first call of a method compiles it
nb_merge_streams = True
# Progress bars are widgets, which are not rendered without these remote scripts.
nb_ipywidgets_js = {}
os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"  # with Agg, notebooks would show no figures
os.environ.setdefault("SCTREES_DATA", str(Path(__file__).parents[2] / "shared/data"))  # without it, they simulate

html_theme = "sphinx_book_theme"
html_static_path = ["_static"]
html_css_files = ["outputs.css"]
html_title = project
html_show_copyright = False
html_theme_options = {"footer_content_items": [], "navbar_persistent": [], "use_fullscreen_button": False}


def copy_notebooks(app):
    """Copy the top-level notebooks into the source directory, outside which Sphinx reads no pages."""
    target_directory = Path(app.srcdir, "notebooks")
    shutil.rmtree(target_directory, ignore_errors=True)
    target_directory.mkdir()
    for path in (Path(app.srcdir).parent / "notebooks").glob("*.ipynb"):
        text = path.read_text(encoding="utf-8").replace("](../docs/", "](../")
        (target_directory / path.name).write_text(text, encoding="utf-8")


def setup(app):
    # Before autosummary, which lists the source files at the same event.
    app.connect("builder-inited", copy_notebooks, priority=100)
