"""features.csv has the text that the standard CSV writer gives, across batches."""

import csv
import io

import numpy as np

from texbench import LBP, Dataset
from texbench.reporting import exports


def test_csv_equals_csv_writer_output(tmp_path, image, monkeypatch):
    monkeypatch.setattr(exports, "_BATCH_VALUE_COUNT", 8)
    labels = ['a,"b"', "line\nbreak", "return\r", "=1+2", ""]
    values = [0.0, 1e-5, 1 / 3, -2.0, 1e22, 5e-324]
    features = np.random.default_rng(0).choice(values, (len(labels), 4))
    exports.write_features(tmp_path, Dataset.from_arrays([image] * 5, labels), LBP(), features)

    writer = csv.writer(expected := io.StringIO(), lineterminator="\n")
    writer.writerow(["file", "label", "x0", "x1", "x2", "x3"])
    for index, (label, row) in enumerate(zip(labels, features.tolist(), strict=True)):
        writer.writerow([index, label.replace("=", "'="), *(value or 0 for value in row)])
    assert (tmp_path / "features.csv").read_bytes().decode() == expected.getvalue()
