"""Helpers for the tests of the command."""

from pathlib import Path

import pandas as pd

LBP_ARGUMENTS = "images=photos", "descriptor=lbp"


def read_rates(directory="out"):
    return pd.read_csv(Path(directory, "rates.csv"))
