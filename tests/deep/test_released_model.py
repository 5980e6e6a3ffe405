"""The released model with a pretrained network. It needs the extra deep."""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from texbench import Pretrained, load_model

RELEASED = Path(__file__).parents[1] / "released" / "format2"


@pytest.fixture(autouse=True)
def disable_deep_extra():
    """Override the fixture that hides the extra deep."""


@pytest.fixture(scope="session", autouse=True)
def download_weights():
    """Download before the per-test fixture blocks the network."""
    Pretrained().depends_on()


def test_released_dinov2_model_gives_expected_predictions():
    expected = pd.read_csv(RELEASED / "models/expected.csv").query("model == 'dinov2'")
    model = load_model(RELEASED / "models/dinov2.texbench")
    actual = model.classify([RELEASED / name for name in expected.file])
    assert actual.label.tolist() == expected.label.tolist()
    assert actual.known.tolist() == expected.known.tolist()
    assert_allclose(actual.score, expected.score, atol=1e-3)
