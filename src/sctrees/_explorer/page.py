"""The offline HTML page. Its content security policy allows only the viewer's script and style, and no request."""

from base64 import b64encode
from collections.abc import Iterator, Mapping
from hashlib import sha256
from html import escape

from sctrees._explorer.assets import bundle_script, read_stylesheet

MAX_PAYLOAD_BYTES = 29_700_000
"""The total size of the serialized payloads that, after base64 encoding and with the script, gives a 40 MB page."""


def _format_hash_source(text: str) -> str:
    """Return the content security policy source that allows the inline script or style `text`."""
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def render_page(title: str, payloads: Mapping[str, bytes]) -> Iterator[str]:
    """Yield the HTML in chunks. `payloads` maps each payload key to its serialized bytes."""
    script = bundle_script("page.js")
    style = read_stylesheet()
    policy = (
        f"default-src 'none'; script-src {_format_hash_source(script)}; style-src {_format_hash_source(style)}; "
        "img-src blob: data:"
    )
    yield f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<body>
<div class="sct-explorer" aria-busy="true"><p class="sct-error">Opening the tree. If this message stays, the file
is incomplete or JavaScript is off: save the whole file, and open it in a web browser.</p></div>
"""
    for key, serialized in payloads.items():
        yield f'<script type="application/octet-stream" id="{key}">{b64encode(serialized).decode()}</script>\n'
    yield f'<script type="module">{script}</script>\n</body>\n</html>\n'
