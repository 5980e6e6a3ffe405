"""Downloads of pretrained models, from a mock of the hub client."""

import json
import shutil
from fnmatch import fnmatch
from pathlib import Path

import huggingface_hub
import pytest

from texbench import InputError, Pretrained
from texbench._utils.errors import UnavailableError
from texbench.descriptors import _weights

NAME, REVISION = "owner/net", "a" * 40
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
INDEX = "model.safetensors.index.json"


class MockHub:
    """Writes files to a snapshot in the Hugging Face cache, and fails at `failing_file`."""

    def __init__(self, cache_directory):
        self.repository = cache_directory / "models--owner--net"
        self.snapshot = self.repository / "snapshots" / REVISION
        self.failing_file, self.request_count = None, 0
        self.files = {
            "config.json": json.dumps({"model_type": "siglip"}),
            "processor_config.json": json.dumps({"image_processor": {"size": 32}}),
            SHARDS[0]: "first",
            INDEX: json.dumps({"weight_map": dict(zip("ab", SHARDS, strict=True))}),
            SHARDS[1]: "second",
        }

    def download_snapshot(self, name, revision, allow_patterns):
        assert name == NAME and revision in (None, REVISION)
        self.request_count += 1
        self.snapshot.mkdir(parents=True, exist_ok=True)
        (self.repository / "refs").mkdir(exist_ok=True)
        (self.repository / "refs/main").write_text(REVISION)
        patterns = [allow_patterns] if isinstance(allow_patterns, str) else allow_patterns
        for file_name, content in self.files.items():
            if any(fnmatch(file_name, pattern) for pattern in patterns):
                if file_name == self.failing_file:
                    raise ConnectionError("connection reset")
                (self.snapshot / file_name).write_text(content)
        return str(self.snapshot)


@pytest.fixture(autouse=True)
def disable_deep_extra():
    """Override the fixture that hides the extra deep."""


@pytest.fixture
def hub(tmp_path, monkeypatch):
    mock = MockHub(tmp_path / "hub")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", mock.download_snapshot)
    monkeypatch.setattr(_weights, "_download_model", _weights._download_model.__wrapped__)
    return mock


@pytest.mark.parametrize("failing_file", ["processor_config.json", INDEX, *SHARDS])
def test_interrupted_download_resumes(hub, failing_file):
    hub.failing_file = failing_file
    with pytest.raises(UnavailableError, match="connection reset"):
        _weights.find_weights(NAME)
    hub.failing_file = None
    weights = _weights.find_weights(NAME)
    assert {path.name for path in weights.directory.iterdir()} == hub.files.keys()
    hub.request_count = 0
    assert _weights.find_weights(NAME) == weights
    assert hub.request_count == 0


def test_missing_processor_config_is_added_to_cached_weights(hub):
    hub.download_snapshot(NAME, None, ["config.json", "model*"])
    assert _weights.find_weights(NAME).processor_config == {"size": 32}


def test_unsupported_model_is_rejected_before_weights_are_downloaded(hub):
    hub.files["config.json"] = json.dumps({"model_type": "llava"})
    with pytest.raises(InputError, match=r"^model=owner/net has the unsupported model_type=llava"):
        _weights.find_weights(NAME)
    assert not list(hub.snapshot.glob("model*"))


def test_local_copy_has_same_digests_and_needs_every_shard(hub):
    expected = Pretrained(NAME).depends_on()
    assert expected.pop(f"version of {NAME}") == REVISION
    shutil.copytree(hub.snapshot, "copy")
    assert list(Pretrained("copy").depends_on().values()) == list(expected.values())
    Path("copy", SHARDS[1]).unlink()
    with pytest.raises(UnavailableError, match="all of its shards"):
        Pretrained("copy").depends_on()
