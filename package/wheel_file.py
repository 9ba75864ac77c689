"""Makes a wheel of a folder that is laid out as site-packages."""

import re
import shutil
import zipfile
from pathlib import Path

from wheel.wheelfile import WheelFile

ROOT = Path(__file__).resolve().parents[1]


def version() -> str:
    (found,) = re.findall(r'kVersion = "(.*)"', (ROOT / "common/version.h").read_text())
    return str(found)


def describe(tree: Path, name: str, version: str, requirement: str = "numpy>=1.26") -> Path:
    """Makes the tree's .dist-info, and returns it."""
    about = tree / f"{name}-{version}.dist-info"
    about.mkdir()
    shutil.copy(ROOT / "LICENSE", about)
    # PyTorch is not named: pip would replace the user's, and tables work without one.
    (about / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        "Summary: Parameter servers and sparse operators for distributed training\n"
        f"License: Apache-2.0\nRequires-Python: >=3.11\nRequires-Dist: {requirement}\n"
    )
    return about


def pack(tree: Path, tag: str, folder: Path, compression: int = zipfile.ZIP_DEFLATED) -> Path:
    (about,) = tree.glob("*.dist-info")
    (about / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
    path = folder / f"{about.stem}-{tag}.whl"
    with WheelFile(path, "w", compression) as wheel:
        wheel.write_files(str(tree))
    return path
