"""The bundled tables."""

from pathlib import Path

import pandas as pd

DATA = Path(__file__).parent / "data"


def read_table(name: str, columns: list[str] | None = None) -> pd.DataFrame:
    """Read a bundled table as text."""
    return pd.read_csv(DATA / name, sep="\t", usecols=columns, dtype=object, na_filter=False)
