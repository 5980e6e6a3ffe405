"""`Results`: the output of a benchmark, as plain data that can be saved and merged."""

import json
import os
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

lazy import pandas as pd

from texbench._utils.errors import InputError
from texbench.evaluation import dataframes, serialization
from texbench.evaluation.naming import ScoreLabels
from texbench.evaluation.scores import Score
from texbench.storage.output_directory import OutputDirectory


class Results:
    """The classification rates, predictions and provenance that `evaluate` returns.

    The object holds no estimators, and no pixels other than the thumbnails of the report.

    Parameters
    ----------
    scores : iterable of Score
        One score per method and problem. Use `evaluate`, `load` or `merge` to create results.

    Attributes
    ----------
    rates : pandas.DataFrame
        One row per method and split.
    summary : pandas.DataFrame
        One row per method and problem.
    predictions : pandas.DataFrame
        One row per method, split and test image.
    pairs : pandas.DataFrame
        One row per pair of methods and problem.
    provenance : dict
        The settings, seed, versions and digests.
    """

    def __init__(self, scores: Iterable[Score]) -> None:
        self.scores = list(scores)

    @property
    def rates(self) -> pd.DataFrame:
        """The table of rates.csv, with one row per method and split. Rates are in percent."""
        return _infer_dtypes(dataframes.make_rates_table(self.scores))

    @property
    def summary(self) -> pd.DataFrame:
        """One row per method and problem, with the 95% confidence interval in `low` and `high`."""
        return _infer_dtypes(dataframes.make_summary_table(self.scores))

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row per method, split and test image, with `file`, `label` and `predicted`."""
        table = dataframes.make_predictions_table(self.scores)
        classes = table["label"].cat.categories
        return table.assign(predicted=table["predicted"].cat.set_categories(classes))

    @property
    def pairs(self) -> pd.DataFrame:
        """A paired test for each pair of methods evaluated on the same images and splits."""
        return dataframes.make_pairs_table(self.scores)

    @property
    def provenance(self) -> dict[str, Any]:
        """The versions, settings, seed, and digests of the data and of any plug-in's code."""
        return serialization.collect_provenance(self.scores)

    def save(self, directory: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a run directory that `load`, `task=report` and `task=replay` can read.

        Parameters
        ----------
        directory : str or path-like
            The output directory.
        overwrite : bool, default=False
            Whether to replace different results, or other files with the same names.
        """
        manifest = serialization.make_manifest(self.scores)
        identity = {"config": None} | {
            key: manifest.get(key) for key in ("data", "plugins", "seed")
        }
        output = OutputDirectory(
            Path(directory).expanduser(), serialization.MANIFEST_FILE, identity, overwrite
        )
        with output.publish_files(manifest) as staging:
            serialization.write_scores(self.scores, staging)

    @classmethod
    def load(cls, *directories: str | os.PathLike[str]) -> Results:
        """Read and merge runs or sweeps saved by this or any earlier release.

        Parameters
        ----------
        *directories : str or path-like
            One or more run directories.

        Returns
        -------
        Results
            The merged results.
        """
        if not directories:
            raise InputError("Results.load requires at least one run directory, got none")
        return cls.merge(
            *(cls(serialization.read_scores(Path(path).expanduser())) for path in directories)
        )

    @classmethod
    def merge(cls, *results: Results) -> Results:
        """Combine results. A score that is repeated with the same rates is included once.

        Parameters
        ----------
        *results : Results
            The results to combine. They are not modified.

        Returns
        -------
        Results
            The distinct scores, in their original order.
        """
        distinct: dict[str, Score] = {}
        for score in chain.from_iterable(item.scores for item in results):
            setup, case = score.setup, score.case
            study = setup.study and setup.study["name"]
            code_digests = [plugin["digest"] for plugin in setup.plugins.values()]
            identity = setup.label, setup.settings, study, code_digests, case.key, case.name
            distinct.setdefault(json.dumps([identity, score.rates.tolist()]), score)
        return cls(distinct.values())

    def _make_display_table(self) -> pd.DataFrame:
        labels = [ScoreLabels(self.scores).get_row_labels(), [s.case.name for s in self.scores]]
        index = pd.MultiIndex.from_arrays(labels, names=["method", "problem"])
        return self.summary.loc[:, "rate":].round(2).set_axis(index)

    def __repr__(self) -> str:
        return repr(self._make_display_table())

    def _repr_html_(self) -> str:
        table = self._make_display_table()
        return table.to_html(max_rows=200, classes="tex2jax_ignore mathjax_ignore")


def _infer_dtypes(table: pd.DataFrame) -> pd.DataFrame:
    return table.where(table.notna(), float("nan")).infer_objects()
