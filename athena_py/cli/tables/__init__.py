"""Tables in .npy, Parquet, CSV and TSV files, and each rank's share of a set of them."""

from athena_py.cli.tables._share import Columns, Share, choose_columns, read_share
from athena_py.cli.tables._table import Dialect, listing

__all__ = ["Columns", "Dialect", "Share", "choose_columns", "listing", "read_share"]
