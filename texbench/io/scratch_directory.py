"""A temporary directory that is removed even if the process is killed."""

import subprocess
import sys
import tempfile
import weakref
from pathlib import Path

_CLEANUP_SCRIPT = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], True)"


class ScratchDirectory:
    """A directory that exists until `remove`, garbage collection or the end of the process.

    SIGINT terminates the command without running finalizers, so a child process removes the
    directory. It does so when its standard input closes.
    """

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="texbench-")).resolve()
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT, self.path],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self.remove = weakref.finalize(self, process.communicate)
