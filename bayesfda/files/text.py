"""Delimited text: CSV, TSV and their kin."""

import codecs
import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from bayesfda.files.cells import texts_of
from bayesfda.files.header import HEAD_ROWS, Header, find_header, first_of_body
from bayesfda.files.limits import check_shape
from bayesfda.files.settings import Needs, Settings
from bayesfda.files.table import Table, empty_rows, trimmed
from bayesfda.files.values import Values
from bayesfda.messages import DataWarning, listed, warn

HEAD_CHARACTERS = 8_000_000
SEPARATORS = "\t;|,"  # of two that fit alike, the earlier is the less likely to stand in a cell


def open_text(path: Path, needs: Needs, given: Settings, usual: Settings) -> Table:
    encoding = given.encoding or usual.encoding or "utf-8"
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise ValueError(f"{encoding!r} is not an encoding. Try cp1252 or utf-16.") from None
    try:
        return _table(path, encoding, needs, given, usual)
    except UnicodeError:
        raise ValueError(
            f'It is not {encoding} text. Name its encoding, such as encoding="cp1252" or '
            'encoding="utf-16", or save it as "CSV UTF-8".'
        ) from None
    except csv.Error as error:
        reason = str(error).rpartition("C error: ")[2].strip()
        raise ValueError(
            f"Its rows do not line up: {reason}. Put quotes around a cell that holds the "
            "separator, close every quote, or name the separator with sep=."
        ) from None


def _table(path: Path, encoding: str, needs: Needs, given: Settings, usual: Settings) -> Table:
    with path.open(encoding=encoding) as file:
        start = file.read(HEAD_CHARACTERS).lstrip("\ufeff")
        count = start.count("\n") + sum(1 for _ in file)
    if "\0" in start.rstrip("\0"):  # pandas would end a cell there
        raise UnicodeError
    lines = [f"{line}\n" for line in start.split("\n", HEAD_ROWS)[:HEAD_ROWS]]
    sep = given.sep or _separator(lines, needs, usual)
    head, ends = _split(lines, sep)
    check_shape(count, max(map(len, head)))
    position = find_header(head, needs.names)[0]
    first = first_of_body(head, position)
    names, body = head[position], [row for row in head[first:] if any(row)]
    if sep != "," and body and all(len(row) == len(names) + 1 and row[-1] for row in body):
        names = ["", *names]  # R's write.table gives its row names no heading
    for row, line in zip(head[first:], ends[first:], strict=True):
        if any(row[len(names) :]):
            raise csv.Error(f"Expected {len(names)} fields in line {line}, saw {len(row)}")
    header = Header.of(names, max(map(len, [names, *head[first:]])))
    values = Values.of(body, given, usual, sep)

    parse = partial(_parse, path, encoding, sep, ends[first - 1], len(header.names))

    def as_text(column: int) -> pd.Series:
        return parse(dtype=str, usecols=[column], na_values=values.gaps)[column]

    labels = [i for name in (*needs.labels, *needs.levels) for i in header.matches(name)]
    labels += [*header.ids, *header.matches(given.id or usual.id or "")]
    kinds = dict.fromkeys(labels, str) if values.decimal else str
    cells = parse(dtype=kinds, decimal=values.decimal or ".", na_values=values.gaps)
    if len(empty := empty_rows(cells)) and len(empty) < len(cells):
        # A row of nothing but NA keeps its place.
        empty = empty.intersection(empty_rows(parse(dtype=str, usecols=[0], na_values=[""])))
    cells, last = trimmed(cells, empty, header), max(i for i, name in enumerate(names) if name)
    with path.open(encoding=encoding) as file:
        _check_ends(file, set(cells.index[cells[last].isna()]), sep, last)
    return Table(header, cells, values, sep=sep, as_text=as_text)


def _parse(
    path: Path, encoding: str, sep: str, skipped: int, width: int, **options: Any
) -> pd.DataFrame:
    """The cells after the `skipped` lines, indexed by their line."""
    with path.open(encoding=encoding) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        for _ in range(skipped):  # pandas' skiprows miscounts empty lines that end in a bare CR
            file.readline()
        try:
            cells = pd.read_csv(
                file, sep=sep, header=None, names=range(width), index_col=False,
                keep_default_na=False, skip_blank_lines=False, skipinitialspace=True, **options,
            )  # fmt: skip
        except pd.errors.ParserError as error:  # it counts from the first line it was given
            shifted = re.sub(r"(?<=line )\d+", lambda m: str(int(m[0]) + skipped), str(error))
            raise csv.Error(shifted) from None
    return cells.set_axis(pd.RangeIndex(len(cells), name="line") + skipped + 1)


def _split(lines: list[str], sep: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    return texts_of(rows), list(ends)


def _separator(lines: list[str], needs: Needs, usual: Settings) -> str:
    """The one that gives a header with the wanted names, and then most rows of one width.

    pandas' own guess looks at the first line, which may be a title.
    """

    def fit(sep: str) -> tuple[int, int]:
        try:
            rows = _split(lines, sep)[0]
        except csv.Error:  # under the wrong separator, a long line is one enormous cell
            return 0, 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        named = find_header(rows, needs.names)[1] if widths and any(map(any, rows)) else 0
        return named, max(widths.values(), default=0)

    scores = {sep: fit(sep) for sep in SEPARATORS + (usual.sep or "")}
    best = max(scores, key=scores.__getitem__)
    if scores[best][1] and lines[0].strip() not in needs.names:
        return best
    return " " if len(needs.names) > 1 or needs.curves else ";"  # or there is one column


def _check_ends(file: Iterable[str], lines: set[int], sep: str, least: int) -> None:
    """pandas pads a short row, whose cells may have slipped into the wrong columns."""
    numbered = enumerate(islice(file, max(lines, default=0)), 1)
    short = [
        n for n, line in numbered if n in lines and line.count(sep) < least and '"' not in line
    ]
    if short:
        warn(
            f"There are fewer cells than columns in line {listed(short)}. The last columns are "
            "read as missing there: check that no separator was lost.",
            DataWarning,
        )
