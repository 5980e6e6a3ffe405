"""Fail if a regenerated table differs from the committed one in any digit.

Usage: python scripts/compare_tables.py COMMITTED.csv REGENERATED.csv
"""

import sys

import pandas as pd

if __name__ == "__main__":
    committed, regenerated = (pd.read_csv(path, index_col="method") for path in sys.argv[1:])
    pd.testing.assert_frame_equal(committed, regenerated, check_exact=True)
    print(f"{sys.argv[1]}: all cells are identical")
