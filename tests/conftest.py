import gc
import inspect
import logging
import os
import socket
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from helpers import make_photos, make_texture
from hydra_cache import memoize_bundled_configs
from hypothesis import settings
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

from texbench.cli.main import run_command
from texbench.descriptors import _weights

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
gc.set_threshold(50_000)  # Numba and Hydra allocate many long-lived objects


@pytest.fixture(autouse=True, scope="session")
def avoid_repeated_work(tmp_path_factory):
    """Parse each bundled config once per process, and compile each kernel once per session.

    An xdist worker waits for the lock while another compiles, then loads from Numba's disk cache.
    """
    directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        directory = directory.parent
    compile_signature = Dispatcher.compile

    def compile_exclusively(dispatcher, signature):
        with global_compiler_lock, FileLock(directory / "numba.lock", is_singleton=True):
            return compile_signature(dispatcher, signature)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dispatcher, "compile", compile_exclusively)
        memoize_bundled_configs(patch)
        yield


@pytest.fixture
def image():
    return make_texture(0)


@pytest.fixture
def photos(tmp_path):
    return make_photos(tmp_path / "photos")


@pytest.fixture
def figures(monkeypatch):
    """Skip the slow rendering of figures, and return a dict of them by file name."""
    saved_figures = {}

    def record_figure(figure, path, **options):
        if isinstance(path, str | Path):
            saved_figures[Path(path).name] = figure
            Path(path).write_bytes(b"mock figure")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", record_figure)
    return saved_figures


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    """Give each test its own directories and logger state, and allow only loopback connections."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEXBENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("TEXBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "*")
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback_only(host, *arguments, **options):
        assert host == "127.0.0.1"
        return getaddrinfo(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    logger = logging.getLogger("texbench")
    monkeypatch.setattr(logger, "handlers", list(logger.handlers))
    monkeypatch.setattr(logger, "propagate", True)
    logger.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def unload_plugins(tmp_path, monkeypatch):
    """Remove the modules that a test wrote and imported, so that another can reuse their names."""
    module_count = len(sys.modules)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in list(sys.modules)[module_count:]:
        file = inspect.getattr_static(sys.modules[name], "__file__", "")
        if str(file).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def disable_deep_extra(tmp_path, monkeypatch):
    """Simulate an installation without the extra deep. Subprocesses find no weights."""
    monkeypatch.setattr(_weights, "_LIBRARIES", ["a_package_that_is_not_installed"])
    monkeypatch.setenv("HF_HOME", str(tmp_path / "no models"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def run_cli(capsys):
    """Run the command in this process, and return its standard output and standard error."""

    def run_arguments(*arguments):
        capsys.readouterr()
        run_command(list(map(str, arguments)))
        return "".join(capsys.readouterr())

    return run_arguments


@pytest.fixture
def get_cli_error(run_cli):
    """Run a command that must fail, and return its one-line error message."""

    def run_failing_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            run_cli(*arguments)
        assert exit_info.value.code.startswith("texbench: ")
        assert "\n" not in exit_info.value.code
        return exit_info.value.code

    return run_failing_command
