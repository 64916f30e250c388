"""Users' tables: one reader for every file, which gives plain, typed columns and an account of what it dropped."""

from urbanshift_jax import limits
from urbanshift_jax.tables.audit import Audit
from urbanshift_jax.tables.columns import Column, OneOf, OtherNumbers
from urbanshift_jax.tables.download import download_yjmob100k
from urbanshift_jax.tables.keys import match_keys
from urbanshift_jax.tables.reader import read, scan
from urbanshift_jax.tables.table import Table
from urbanshift_jax.tables.writer import is_escaped, write_csv, write_parquet

__all__ = [
    "Audit",
    "Column",
    "OneOf",
    "OtherNumbers",
    "Table",
    "download_yjmob100k",
    "is_escaped",
    "limits",
    "match_keys",
    "read",
    "scan",
    "write_csv",
    "write_parquet",
]
