"""Install texbench from a wheel and from a git URL, and run the demo with each installation.

Each installation is in a temporary directory.
The dependencies come from the current environment.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

REPOSITORY = Path(__file__).resolve().parents[1]
PRINT_CONFIG_DIRECTORY = "import texbench.conf; print(*texbench.conf.__path__)"


def run_pip(command: str, *arguments: str | Path) -> None:
    """Run a pip `command` without installing dependencies."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, command, "--no-deps", *arguments], check=True)


def check_installation(requirement: str | Path) -> None:
    """Install `requirement`, and check that the demo runs with the installed configs."""
    with TemporaryDirectory() as working_directory:
        target = Path(working_directory, "site-packages")
        run_pip("install", "--root-user-action=ignore", "--target", target, requirement)
        # PYTHONPATH takes precedence over the editable installation.
        environment = os.environ | {"PYTHONPATH": str(target)}

        def run_command(*command: str | Path) -> str:
            return subprocess.check_output(
                command, cwd=working_directory, env=environment, text=True
            ).strip()

        config_directory = run_command(sys.executable, "-c", PRINT_CONFIG_DIRECTORY)
        if not Path(config_directory).is_relative_to(target):
            sys.exit(f"texbench.conf was imported from {config_directory}, not from {target}")
        executable = target / "bin" / "texbench"
        run_command(executable, "experiment=demo", "cache_dir=cache", "output_dir=output")
    print(f"The demo runs from {requirement}")


def main() -> None:
    """Check both installation methods."""
    with TemporaryDirectory() as wheel_directory:
        run_pip("wheel", "--wheel-dir", wheel_directory, REPOSITORY)
        [wheel] = Path(wheel_directory).glob("*.whl")
        check_installation(wheel)
    check_installation(f"git+{REPOSITORY.as_uri()}")


if __name__ == "__main__":
    main()
