"""Check that constraints.txt can be installed from the public wheels of every platform.

An install on one machine does not show that: torch requires other packages on each platform, and
a CPU-only build requires fewer.

python scripts/check_pins.py [EXTRA,EXTRA,...]
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PLATFORMS = (
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_28",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-msvc",
)
PYTHON = (ROOT / ".python-version").read_text().strip()


def resolves(platform: str, extras: list[str]) -> bool:
    """Return whether the pins resolve. If they do not, uv prints the conflict."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--quiet"]
    command += ["--constraint", "constraints.txt", *(f"--extra={extra}" for extra in extras)]
    command += ["--python-platform", platform, "--python-version", PYTHON, "--system-certs"]
    # Hydra's parser has no wheel, but it is pure Python.
    command += ["--only-binary", ":all:", "--no-binary", "antlr4-python3-runtime"]
    # torch's wheels need macOS 14, and uv assumes an older one.
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL)
    print(f"{platform}, Python {PYTHON}: {'conflict' if done.returncode else 'resolves'}")
    return done.returncode == 0


if __name__ == "__main__":
    extras = sys.argv[1].split(",") if sys.argv[1:] else []
    results = [resolves(platform, extras) for platform in PLATFORMS]
    sys.exit(0 if all(results) else 1)
