"""The viewer's CSS and JavaScript. The modules are bundled here, so that installation needs no JavaScript tools."""

import re
from graphlib import TopologicalSorter
from importlib.resources import files

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w-]+\.js)";\n', re.MULTILINE)
_NAMED_EXPORT = re.compile(r"^export (?!default)", re.MULTILINE)


def _read_asset(path: str) -> str:
    return files("sctrees._explorer").joinpath(path).read_text(encoding="utf-8")


def read_stylesheet() -> str:
    """Return the CSS. Every rule is scoped to the viewer's root element."""
    return _read_asset("explorer.css")


def bundle_script(entry_point: str) -> str:
    """Concatenate the module `entry_point` and its transitive imports, in dependency order.

    The modules share one scope in the bundle, so their top-level names must be unique.
    """
    sources: dict[str, str] = {}
    queue = [entry_point]
    for name in queue:
        if name not in sources:
            sources[name] = _read_asset(f"js/{name}")
            queue += _IMPORT.findall(sources[name])
    order = TopologicalSorter({name: _IMPORT.findall(source) for name, source in sources.items()}).static_order()
    return "\n".join(_NAMED_EXPORT.sub("", _IMPORT.sub("", sources[name])) for name in order)
