"""Parse Newick text into preorder arrays, and format such arrays as Newick text."""

import re

import numpy as np

from sctrees._base.errors import InputError
from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import NULL, Floats, Ints, Strings

_OPEN_PAREN, _CLOSE_PAREN, _OPEN_BRACKET, _CLOSE_BRACKET = b"()[]"
_COMMA, _COLON, _SEMICOLON, _SINGLE_QUOTE, _DOUBLE_QUOTE, _SPACE, _TAB = b",:;'\" \t"
_EOF = 0xFF  # a sentinel byte that ASCII text cannot contain
_IS_WHITESPACE = np.array([code < 128 and chr(code).isspace() for code in range(256)])
_IS_WORD = ~_IS_WHITESPACE & ~np.isin(np.arange(256), [*b"(),:;[]", _EOF])

# The rows of `spans` (5, n_nodes), which holds offsets into the text.
_LABEL_START, _LABEL_STOP, _LENGTH_START, _LENGTH_STOP, _NODE_STOP = range(5)

_OK, _UNEXPECTED_TOKEN, _MISSING_COMMA, _UNBALANCED, _TRAILING_TEXT, _EMPTY = range(6)
_ERROR_DESCRIPTIONS = {
    _UNEXPECTED_TOKEN: "an unexpected quote, bracket or colon",
    _MISSING_COMMA: "a missing comma",
    _UNBALANCED: "unbalanced parentheses, as in a truncated file",
    _TRAILING_TEXT: "more text after the tree's semicolon",
    _EMPTY: "no tree",
}
_EXCERPT_LENGTH = 40  # characters of context in an error message

_COMMENT = re.compile(r"\[[^\]]*\]")
_UNQUOTED_LABEL = re.compile(r"[A-Za-z0-9.\-]*")  # some programs read an unquoted underscore as a space


def parse_newick(text: str) -> tuple[Ints, Floats, Strings]:
    """Return the parents, branch lengths and labels. A missing length is 0, or 1 if the tree has no lengths at all."""
    parent, spans = _parse_structure(text)
    labeled = np.flatnonzero(spans[_LABEL_START] < spans[_LABEL_STOP])
    label_spans = zip(spans[_LABEL_START, labeled].tolist(), spans[_LABEL_STOP, labeled].tolist(), strict=True)
    label = np.full(len(parent), "", object)
    label[labeled] = [_unquote_label(text[start:stop]) for start, stop in label_spans]

    with_length = np.flatnonzero(spans[_LENGTH_START] < spans[_LENGTH_STOP])
    starts = spans[_LENGTH_START, with_length].tolist()
    stops = spans[_LENGTH_STOP, with_length].tolist()
    parsed_lengths = []
    for start, stop in zip(starts, stops, strict=True):
        try:
            parsed_lengths.append(float(text[start:stop]))
        except ValueError:
            raise _build_syntax_error(text, start, f"the branch length {text[start:stop]!r}") from None
    length = np.full(len(parent), 0.0 if parsed_lengths else 1.0)
    length[with_length] = parsed_lengths
    if not np.isfinite(length).all():
        raise InputError("This is not a valid Newick tree: a branch length is NaN or infinite.")
    return parent, length, label


def parse_node_comments(text: str) -> Strings:
    """Return the comments that follow each node's label, in preorder."""
    _, spans = _parse_structure(text)
    return np.array(["".join(_COMMENT.findall(text, *span)) for span in spans[[_LABEL_STOP, _NODE_STOP]].T], object)


def _parse_structure(text: str) -> tuple[Ints, Ints]:
    """Return `parent` (n_nodes,) and `spans` (5, n_nodes)."""
    codes = np.frombuffer(text.encode("ascii", "replace") + bytes([_EOF]), np.uint8)  # one byte per character
    max_nodes = 1 + text.count("(") + text.count(",")
    parent = np.empty(max_nodes, np.int64)
    spans = np.empty((5, max_nodes), np.int64)
    n_nodes, status, error_position = _scan_nodes(codes, parent, spans)
    if status != _OK:
        raise _build_syntax_error(text, error_position, _ERROR_DESCRIPTIONS[status])
    return parent[:n_nodes], spans[:, :n_nodes]


@fastmath_kernel
def _skip_ignored(codes: Ints, position: int) -> int:
    """Return the first offset from `position` in `codes`, uint8, that is outside whitespace and [comments]."""
    while _IS_WHITESPACE[codes[position]] or codes[position] == _OPEN_BRACKET:
        last = position
        while codes[position] == _OPEN_BRACKET and codes[last] != _CLOSE_BRACKET:
            if codes[last] == _EOF:
                return position
            last += 1
        position = last + 1
    return position


@fastmath_kernel
def _find_label_stop(codes: Ints, start: int) -> int:
    """Return the offset in `codes`, uint8, after the label that begins at `start`.

    A label is quoted, or consists of words separated by spaces or tabs. A double quote may also be part of a word.
    """
    quote = codes[start]
    position = start + 1
    while quote in (_SINGLE_QUOTE, _DOUBLE_QUOTE) and codes[position] != _EOF:
        if quote == codes[position] == codes[position + 1] == _SINGLE_QUOTE:
            position += 1
        elif codes[position] == quote:
            if quote == _SINGLE_QUOTE or not _IS_WORD[codes[_skip_ignored(codes, position + 1)]]:
                return position + 1
            break
        position += 1
    position = stop = start
    while quote != _SINGLE_QUOTE and (_IS_WORD[codes[position]] or codes[position] in (_SPACE, _TAB)):
        position += 1
        stop = position if _IS_WORD[codes[position - 1]] else stop
    return stop


@fastmath_kernel
def _scan_nodes(codes: Ints, parent: Ints, spans: Ints) -> tuple[int, int, int]:
    """Fill `parent`, int64 (max_nodes,), and `spans`, int64 (5, max_nodes), from `codes`, uint8, which ends in `_EOF`.

    Return the number of nodes, a status code, and the offset of the first syntax error.
    """
    n_nodes = 0
    open_node = NULL  # the innermost node whose parenthesis is not closed yet
    token_start = 0
    delimiter = _COMMA
    while delimiter in (_COMMA, _CLOSE_PAREN):
        position = _skip_ignored(codes, token_start)
        if delimiter == _COMMA:
            while codes[position] == _OPEN_PAREN:
                parent[n_nodes] = open_node
                open_node = n_nodes
                n_nodes += 1
                position = _skip_ignored(codes, position + 1)
            parent[n_nodes] = open_node
            node = n_nodes
            n_nodes += 1
        elif codes[position] == _OPEN_PAREN:
            return n_nodes, _MISSING_COMMA, position
        else:
            node = open_node
            open_node = parent[open_node]
        stop = _find_label_stop(codes, position)
        spans[_LABEL_START, node] = position if stop > position else token_start
        spans[_LABEL_STOP, node] = stop if stop > position else token_start
        position = start = stop = _skip_ignored(codes, stop)
        if codes[position] == _COLON:
            start = stop = _skip_ignored(codes, position + 1)
            while _IS_WORD[codes[stop]]:
                stop += 1
            position = _skip_ignored(codes, stop)
        spans[_LENGTH_START, node] = start
        spans[_LENGTH_STOP, node] = stop
        spans[_NODE_STOP, node] = position
        delimiter = codes[position]
        if delimiter not in (_COMMA, _CLOSE_PAREN, _SEMICOLON, _EOF):
            return n_nodes, _UNEXPECTED_TOKEN, token_start
        if (delimiter in (_COMMA, _CLOSE_PAREN)) != (open_node >= 0):
            return n_nodes, _UNBALANCED, token_start
        token_start = position + 1
    if delimiter == _EOF:
        return n_nodes, _OK if n_nodes > 1 else _EMPTY, 0
    return n_nodes, _OK if codes[_skip_ignored(codes, token_start)] == _EOF else _TRAILING_TEXT, token_start


def format_newick(parent: Ints, length: Floats, label: Strings, comments: list[str] | None = None) -> str:
    """Format nodes that are in preorder as Newick text."""
    parents = parent.tolist()
    node_texts = [
        f"{_quote_label(name)}:{branch_length!r}"
        for name, branch_length in zip(label.tolist(), length.tolist(), strict=True)
    ]
    node_texts[0] = _quote_label(label[0])
    if comments:
        node_texts = [text + comment for text, comment in zip(node_texts, comments, strict=True)]
    tokens = []
    for node, next_parent in enumerate([*parents[1:], NULL]):
        if next_parent == node:
            tokens.append("(")
            continue
        tokens.append(node_texts[node])
        ancestor = parents[node]
        while ancestor != next_parent:
            tokens.append(")" + node_texts[ancestor])
            ancestor = parents[ancestor]
        tokens.append("," if ancestor >= 0 else ";")
    return "".join(tokens)


def _quote_label(label: str) -> str:
    return label if _UNQUOTED_LABEL.fullmatch(label) else "'" + label.replace("'", "''") + "'"


def _unquote_label(label: str) -> str:
    if label[0] == "'":
        return label[1:-1].replace("''", "'")
    return label[1:-1] if len(label) > 1 and label[0] == label[-1] == '"' else label


def _build_syntax_error(text: str, position: int, description: str) -> InputError:
    excerpt = text[position : position + _EXCERPT_LENGTH]
    return InputError(f"This is not a Newick tree: found {description} at character {position + 1}, near {excerpt!r}.")
