"""The platforms that an x86-64 Debian or Ubuntu machine can run, and how each is installed."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

PROJECT = Path(__file__).resolve().parents[2]
HOME = PROJECT / ".venv-platforms"
_WINE, _QEMU = Path("/usr/lib/wine/wine64"), Path("/usr/bin/qemu-aarch64-static")
_ARM_LIBC = Path("/usr/aarch64-linux-gnu")


class System(NamedTuple):
    conda: str
    wheels: tuple[str, ...]
    python: str = "bin/python3"
    launcher: tuple[object, ...] = ()
    packages: tuple[tuple[str, Path], ...] = ()  # Debian's, each with a file that it brings


def _manylinux(machine):
    return tuple(f"manylinux{tag}_{machine}" for tag in ("_2_28", "_2_27", "2014"))


LINUX = System("linux-64", _manylinux("x86_64"))
ARM = System(
    "linux-aarch64",
    _manylinux("aarch64"),
    launcher=(_QEMU, "-cpu", "neoverse-n1", "-L", _ARM_LIBC),
    packages=(("qemu-user-static", _QEMU), ("libc6-arm64-cross", _ARM_LIBC / "lib/libc.so.6")),
)
WINDOWS = System("win-64", ("win_amd64",), "python.exe", (_WINE,), (("wine64", _WINE),))


class Platform(NamedTuple):
    name: str
    system: System
    version: str  # of Python; a final t means free-threaded
    lowest: bool = False  # whether each dependency is the oldest that pyproject.toml allows

    @property
    def folder(self):
        return HOME / self.name

    @property
    def requirements(self):
        listed = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
        pinned = [each.replace(">=", "==") for each in listed] if self.lowest else listed
        return [*pinned, "pytest"] if self.system is LINUX else pinned

    def install(self):
        stamp, wanted = self.folder / "installed", repr((self, self.requirements))
        if missing := [name for name, path in self.system.packages if not path.exists()]:
            _run("apt-get", "update")
            _run("apt-get", "install", "--yes", "--no-install-recommends", *missing)
        if not (stamp.exists() and stamp.read_text() == wanted):
            shutil.rmtree(self.folder, ignore_errors=True)
            self._install_python()
            self._install_wheels()
            stamp.write_text(wanted)

    def _install_python(self):
        if not shutil.which("micromamba"):
            sys.exit("the other Pythons come from conda-forge: put micromamba on PATH")
        abi = "cp" + self.version.replace(".", "")
        _run(
            *("micromamba", "create", "--yes", "--root-prefix", HOME / "mamba"),
            *("--prefix", self.folder / "python", "--platform", self.system.conda),
            *("--override-channels", "--channel", "conda-forge"),
            *(f"python={self.version.rstrip('t')}", f"python_abi=*=*_{abi}", "pip"),
        )

    def _install_wheels(self):
        # pip holds a release's Requires-Python against the Python that runs it, and would pass
        # over the newest NumPy.
        python = self.folder / "python" / LINUX.python if self.system is LINUX else sys.executable
        _run(
            *(python, "-m", "pip", "install", "--target", self.folder / "site"),
            *("--only-binary=:all:", "--no-compile", "--python-version", self.version.rstrip("t")),
            *("--abi", "cp" + self.version.replace(".", "")),
            *(f"--platform={tag}" for tag in self.system.wheels),
            *self.requirements,
        )

    def command(self, script, *arguments):
        """With its environment."""
        python = self.folder / "python" / self.system.python
        separator = ";" if self.system is WINDOWS else ":"
        settings = {
            "PYTHONPATH": separator.join(map(str, [PROJECT / "src", self.folder / "site"])),
            "PYTHONNOUSERSITE": "1",
            "WINEPREFIX": str(self.folder / "wine"),
            "WINEDEBUG": "-all",
            # Wine's C runtime and WMI lack some of what Python calls, and its debugger would hang.
            "WINEDLLOVERRIDES": "ucrtbase=n,b;_wmi.pyd,winedbg.exe=d",
        }
        return [
            *map(str, (*self.system.launcher, python, script, *arguments))
        ], os.environ | settings


PLATFORMS = (
    Platform("aarch64", ARM, "3.13"),
    Platform("windows", WINDOWS, "3.13"),
    Platform("3.15", LINUX, "3.15"),  # which gets the newest NumPy
    Platform("3.14t", LINUX, "3.14t"),
    Platform("3.14", LINUX, "3.14"),
    Platform("lowest", LINUX, "3.11", lowest=True),
    Platform("3.13", LINUX, "3.13"),
    Platform("3.12", LINUX, "3.12"),
)


def _run(*command):
    settings = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    done = subprocess.run([*map(str, command)], env=settings, text=True, capture_output=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
