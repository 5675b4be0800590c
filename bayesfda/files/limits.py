"""The limits on a file's size, which are checked before anything large is allocated."""

MAX_BYTES = 4_000_000_000
MAX_CELLS = 250_000_000
MAX_SHEET_CELLS = 50_000_000
MAX_COLUMNS = 100_000


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(
            f"It has {count:,} {what}, and the limit is {limit:,}. Keep only the rows and columns "
            "that the model needs."
        )


def check_shape(rows: int, columns: int, most: int | None = None) -> None:
    check_limit(columns, MAX_COLUMNS, "columns")
    check_limit(rows * columns, most or MAX_CELLS, "cells")
