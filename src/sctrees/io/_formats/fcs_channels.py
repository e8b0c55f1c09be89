"""Distinguish a cytometer's markers from its other channels, by name."""

import re

# Each pattern is searched in a name whose punctuation has been replaced by single spaces.
_ACQUISITION = re.compile(
    r"^hdr |\b(time ?(stamp|[lm]sw|\d)?|t[lm]sw|clock|elapsed)\b"
    r"|^((event|cell) ?(length|num(ber)?|id|count|index)?|center|offset|width|residual|(file|sample) ?(num(ber)?|id)"
    r"|(trigger)? ?pulse ?width|bead ?dist)$"
)
_SCATTER = re.compile(
    r"(?<![a-z])((uv|yg|[vbry])?[fs]sc|bsc)([ahw]|area|height|width|lin|log|peak)?(?![a-z]|5d)"
    r"|^(comp )?[fs]s(0\d|lin|log|int|peak)?( |$)|^(fwd|forward|side)( |$)|scatter|light ?loss|[sml]als\b"
)
_QUALITY_CONTROL = re.compile(
    r"viab|viadye|viakrome|live ?dead|zombie|ghost|sytox|cisplatin|propidium|hoechst|fixable|intercalator|vivid|calcein"
    r"|(?<![a-z])(dna(?! ?pk)|beads?|7 ?aad|l ?d(aqua|nir|blue|violet)?|live|dead|via|fv[ds]|dapi|draq"
    r"|to ?pro|helix ?np|cis ?pt|bckg|background)(?![a-z])|^(comp )?(pi|aqua( blue)?|amine|aard|dcm)( [ahw])?$"
    r"|^((ir ?19[13]|pt ?195|rh ?103)(d[id])?|19[13] ?ir|195 ?pt|103 ?rh)$"  # isotopes without a stain's name
)


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name.lower()).strip()


def is_instrument_channel(name: str) -> bool:
    """Return whether `name` is that of the clock, of light scatter, or of another property of the acquisition."""
    return any(pattern.search(_normalize_name(name)) for pattern in (_ACQUISITION, _SCATTER))


def is_quality_control_stain(name: str) -> bool:
    """Return whether `name` is that of a stain for viability or DNA, or of calibration beads."""
    return bool(_QUALITY_CONTROL.search(_normalize_name(name)))
