"""Sets up .venv, Lean and verl for the scripts beside this file. It needs only the standard library."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
TESTED_TORCH = "torch==2.13.0"
LEAN_VERSION = "4.33"
VERL_VERSION = "0.9.1"


def install() -> None:
    """Install the project in .venv, unless that was done for this pyproject.toml."""
    if sys.version_info < (3, 11) or sys.platform != "linux":
        sys.exit("tfe-trl needs Python 3.11 or later, on Linux.")
    wanted, stamp = (ROOT / "pyproject.toml").read_bytes(), VENV / "installed.toml"
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing tfe-trl and its dependencies in {VENV}", flush=True)
    if not (VENV / "bin" / "pip").exists():
        venv.create(VENV, with_pip=True, symlinks=True)
    # A torch that is already there stays, so that anyone can choose a build, such as the small one for CPUs.
    torch = [] if any(VENV.glob("lib/*/site-packages/torch")) else [TESTED_TORCH]
    if subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *torch, "--editable", ".[dev]"], cwd=ROOT).returncode:
        sys.exit("The installation failed; pip says why above. Running this command again resumes it.")
    stamp.write_bytes(wanted)


def lean() -> str | None:
    """The path of a Lean of the right version, installed with whichever package manager is there."""
    if chosen := os.environ.get("TFE_LEAN"):
        return chosen
    prefix = VENV / "lean"
    own = str(prefix / "bin" / "lean")
    if _is_right_lean(own):
        return own
    if elan := shutil.which("elan"):
        toolchain = (ROOT / "lean" / "lean-toolchain").read_text().strip()
        command = [elan, "run", "--install", toolchain, "lean", "--print-prefix"]
        found = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        if found.returncode == 0:
            return f"{found.stdout.splitlines()[-1]}/bin/lean"
    elif (on_path := shutil.which("lean")) and _is_right_lean(on_path):
        return on_path
    for manager in filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))):
        print(f"Installing Lean {LEAN_VERSION} in {prefix}", flush=True)
        options = ["--yes", "--quiet", "--prefix", str(prefix), "--override-channels", "--channel", "conda-forge"]
        subprocess.run([manager, "create", *options, f"lean4={LEAN_VERSION}"])
        if _is_right_lean(own):
            return own
    return None


def verl() -> str | None:
    """A folder with verl's own files, for the test of its loader. What verl depends on is large, and conflicts."""
    folder = VENV / f"verl-{VERL_VERSION}"
    if not folder.is_dir():
        draft = VENV / "verl-draft"
        shutil.rmtree(draft, ignore_errors=True)
        options = ["--quiet", "--no-deps", "--no-compile", "--ignore-requires-python", "--target", str(draft)]
        if subprocess.run([PYTHON, "-m", "pip", "install", *options, f"verl=={VERL_VERSION}"]).returncode:
            return None
        draft.rename(folder)
    return str(folder)


def _is_right_lean(path: str) -> bool:
    try:
        return f"version {LEAN_VERSION}." in subprocess.run([path, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return False
