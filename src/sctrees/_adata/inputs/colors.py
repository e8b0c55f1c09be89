"""The colors of categories, shared with scanpy through `uns["<column>_colors"]`."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import cycle, islice

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.colors import is_color_like, to_hex, to_rgba_array

from sctrees._adata.inputs.validation import format_names
from sctrees._base.errors import InputError
from sctrees._base.types import Floats

type Palette = str | Sequence[str] | Mapping[str, str] | None
"""A colormap's name, colors in the order of the categories, or colors by category."""

MISSING_COLOR = "#c8c8c8"
DEFAULT_COLOR = "#33507a"  # for marks whose color encodes no value

# The dark shades of tab20, then its light ones. Its grays, 14 and 15, would look like missing values.
_TAB20_INDICES = [index for index in (*range(0, 20, 2), *range(1, 20, 2)) if index not in (14, 15)]
_MAX_QUALITATIVE_COLORS = 32  # a colormap with more is a gradient
# Further colors come from a grid of sRGB values, within these ranges in the perceptually uniform space Oklab.
_GRID_LEVELS = 12
_LIGHTNESS_RANGE = 0.48, 0.88
_CHROMA_RANGE = 0.06, 0.18
_USED_COLOR_TOLERANCE = 2  # new colors may be this many times closer to a used color than to one another
_RGB_TO_LMS = np.array([[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]])
_LMS_TO_OKLAB = np.array([[0.2105, 0.7936, -0.0041], [1.9780, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]])


def is_categorical(values: pd.Series) -> bool:
    """Test whether `values` are shown as categories rather than on a continuous scale."""
    return pd.api.types.is_bool_dtype(values) or not pd.api.types.is_numeric_dtype(values)


def get_category_colors(adata: AnnData, name: str, n_categories: int, used_colors: Collection[str] = ()) -> list[str]:
    """Return one hex color per category: those in `uns["<name>_colors"]` if there are enough, or else the defaults.

    If other columns in the same panel have `used_colors`, the result shares none of them.
    """
    stored_colors = [to_hex(color) for color in adata.uns.get(f"{name}_colors", ())[:n_categories]]
    if len(stored_colors) == n_categories and set(used_colors).isdisjoint(stored_colors):
        return stored_colors
    palette = [] if used_colors else [to_hex(colormaps["tab20"](index)) for index in _TAB20_INDICES[:n_categories]]
    return palette + _select_distinct_colors(n_categories - len(palette), [*palette, *used_colors])


def get_color_mapping(adata: AnnData, column: str) -> dict[str, str]:
    """Return the color of each category of `obs[column]`."""
    categories = pd.Categorical(adata.obs[column]).categories.astype(str)
    return dict(zip(categories, get_category_colors(adata, column, len(categories)), strict=True))


def resolve_palette(palette: Palette, categories: Sequence[str], defaults: Sequence[str]) -> list[str]:
    """Return one hex color per category. Those that a mapping omits keep their `defaults`; too few colors repeat."""
    colors: Sequence[str] = defaults
    if isinstance(palette, Mapping):
        by_name = {str(name): color for name, color in palette.items()}
        colors = [by_name.get(name, default) for name, default in zip(categories, defaults, strict=True)]
    elif isinstance(palette, str) and palette in colormaps:
        colormap = colormaps[palette]
        is_qualitative = colormap.N <= _MAX_QUALITATIVE_COLORS
        samples = np.arange(colormap.N) if is_qualitative else np.linspace(0, 1, len(categories))
        colors = [to_hex(color) for color in colormap(samples)]
    elif palette is not None:
        colors = [palette] if isinstance(palette, str) else list(palette)
    if (invalid := [str(color) for color in colors if not is_color_like(color)]) or (categories and not colors):
        raise InputError(f"`palette` must be a colormap's name or colors, but it holds {format_names(invalid)}.")
    return [to_hex(color) for color in islice(cycle(colors), len(categories))]


def _convert_to_oklab(rgb: Floats) -> Floats:
    """Convert sRGB colors (n, 3) to Oklab (Ottosson, 2020), with a gamma of 2.2."""
    return np.cbrt(rgb**2.2 @ _RGB_TO_LMS.T) @ _LMS_TO_OKLAB.T


@cache
def _build_color_grid() -> tuple[Floats, Floats]:
    """Return the colors that are legible on white and neither gray nor garish, in sRGB and in Oklab."""
    rgb = np.indices([_GRID_LEVELS] * 3).reshape(3, -1).T / (_GRID_LEVELS - 1)
    lab = _convert_to_oklab(rgb)
    chroma = np.hypot(lab[:, 1], lab[:, 2])
    is_usable = (lab[:, 0] == lab[:, 0].clip(*_LIGHTNESS_RANGE)) & (chroma == chroma.clip(*_CHROMA_RANGE))
    return rgb[is_usable], lab[is_usable]


def _select_distinct_colors(n_colors: int, used_colors: Sequence[str]) -> list[str]:
    """Select each color as far as possible from `used_colors` and from those before it (farthest-point sampling)."""
    rgb, lab = _build_color_grid()
    used = _convert_to_oklab(to_rgba_array([*used_colors, MISSING_COLOR])[:, :3])
    distance = _USED_COLOR_TOLERANCE * np.linalg.norm(lab[:, None] - used, axis=2).min(axis=1)
    colors = []
    for _ in range(min(n_colors, len(rgb))):
        farthest = distance.argmax()
        colors.append(to_hex(rgb[farthest]))
        distance = np.minimum(distance, np.linalg.norm(lab - lab[farthest], axis=1))
    return list(islice(cycle(colors), n_colors))
