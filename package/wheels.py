"""Makes the wheels, which carry all their libraries but PyTorch's, from what Bazel has built.

It runs in the environment of those libraries.
"""

import argparse
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import runtime_bridge
import wheel_file

# They come with PyTorch, or with Shardline's own wheels.
NOT_CARRIED = ["libtorch*", "libc10*", "libgomp.so.1", "libnvrtc*", "libshardline*"]
# In site-packages. The last two are where NVRTC is, in CUDA 13 and 12.
CORE_FOLDERS = ["shardline/lib", "shardline.libs"]
MODEL_FOLDERS = ["shardline_models/lib", "shardline_models.libs", "torch/lib"]
MODEL_FOLDERS += ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"]
COMMANDS = """[console_scripts]
shardline = shardline._commands:shardline
shardline-pserver = shardline._commands:pserver
"""


def run(*command: object, **variables: str) -> str:
    done = subprocess.run(
        [str(word) for word in command], env=os.environ | variables, capture_output=True, text=True
    )
    if done.returncode != 0:
        sys.exit(f"shardline: {command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def elf_files(tree: Path) -> list[Path]:
    files = sorted(path for path in tree.rglob("*") if path.is_file())
    return [path for path in files if ".so" in path.suffixes or os.access(path, os.X_OK)]


def copy_stripped(source: Path, folder: Path, name: str = "") -> None:
    """This comes first, as strip damages a file that patchelf has changed."""
    folder.mkdir(parents=True, exist_ok=True)
    run(runtime_bridge.TOOLS + "strip", source, "-o", folder / (name or source.name))


def search_in(path: Path, folders: list[Path]) -> None:
    ways = [f"$ORIGIN/{os.path.relpath(folder, path.parent)}" for folder in folders]
    run("patchelf", "--force-rpath", "--set-rpath", ":".join(ways), path)


def copy_licences(libraries: Path, folder: Path) -> None:
    """Those of the conda packages that the carried libraries are from."""
    carried = {re.sub(r"-[0-9a-f]{8}\.", ".", path.name) for path in libraries.iterdir()}
    folder.mkdir()
    lines = []
    for record in sorted(Path(sys.prefix, "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if carried.isdisjoint(file.removeprefix("lib/") for file in package["files"]):
            continue
        lines.append(f"{package['name']} {package['version']}: {package['license']}\n")
        texts = Path(package["extracted_package_dir"], "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, folder / package["name"])
    (folder / "README").write_text("Libraries from conda-forge:\n" + "".join(lines))


def carry_libraries(tree: Path, tag: str, folders: list[str], elsewhere: set[str]) -> Path:
    """Returns a copy of the tree that has them, but for those that a wheel before it has."""
    work = tree.parent
    # auditwheel takes them from here. The C++ runtime stays the system's.
    needed = re.findall(r"=> (.*) \(", run("ldd", *elf_files(tree)))
    for library in {Path(sys.prefix, "lib", Path(each).name) for each in needed}:
        if library.exists() and not library.name.startswith(("libstdc++", "libgcc_s")):
            copy_stripped(library, work / "libraries")
    for path in elf_files(tree):
        search_in(path, [tree / folder for folder in folders])
    bare = wheel_file.pack(tree, f"{tag}-linux_x86_64", work, zipfile.ZIP_STORED)
    # This policy admits the newest libstdc++. The bridge then holds the wheel to an older one.
    flags = ["--plat=manylinux_2_39_x86_64", "--only-plat", "--zip-compression-level=0"]
    flags += [f"--exclude={pattern}" for pattern in NOT_CARRIED]
    flags += [f"--wheel-dir={work}/out"]
    run("auditwheel", "repair", *flags, bare, LD_LIBRARY_PATH=f"{work}/libraries")
    run("wheel", "unpack", "--dest", work / "unpacked", *(work / "out").iterdir())
    (repaired,) = (work / "unpacked").iterdir()
    (libraries,), (about,) = repaired.glob("*.libs"), repaired.glob("*.dist-info")
    # A library's name has its checksum. A process must have only one Abseil and one gRPC.
    for path in list(libraries.iterdir()):
        if path.name in elsewhere:
            path.unlink()
    elsewhere.update(path.name for path in libraries.iterdir())
    for path in elf_files(repaired):
        search_in(path, list(dict.fromkeys([libraries, *(repaired / each for each in folders)])))
    copy_licences(libraries, about / "carried")
    runtime_bridge.add_bridge(libraries / f"lib{libraries.stem}_runtime.so", elf_files(repaired))
    return repaired


def lay_out_core(built: Path, tree: Path) -> None:
    source = wheel_file.ROOT / "python/shardline"
    own = shutil.copytree(source, tree / "shardline", ignore=shutil.ignore_patterns("__pycache__"))
    copy_stripped(built / "_core.so", own)
    copy_stripped(built / "shardline-without-models", own / "bin", "shardline")
    copy_stripped(built / "shardline-pserver", own / "bin")
    for name in ("libshardline.so", "libshardline_cuda.so"):
        copy_stripped(built / name, own / "lib")
    about = wheel_file.describe(tree, "shardline", wheel_file.version())
    (about / "entry_points.txt").write_text(COMMANDS)


def lay_out_models(built: Path, tree: Path, torch_about: Path) -> str:
    """Returns their version, such as 0.1.0+torch2.11.0.cu130."""
    torch, own = runpy.run_path(str(torch_about)), tree / "shardline_models"
    copy_stripped(built / "shardline", own / "bin")
    copy_stripped(built / "libshardline_torch.so", own / "lib")
    (own / "__init__.py").write_text(
        '"""The program behind `shardline train`, `eval` and `predict`."""\n'
    )
    (own / "built_for.py").write_text(
        "".join(f"{name} = {torch[name]!r}\n" for name in ("__version__", "cuda"))
    )
    if cuda := torch["cuda"]:
        # cuDNN may not find it by itself, which is why `import torch` loads it too.
        run(
            "patchelf",
            "--add-needed",
            f"libnvrtc.so.{cuda.partition('.')[0]}",
            own / "bin/shardline",
        )
    kind = f"cu{cuda.replace('.', '')}" if cuda else "cpu"
    version = f"{wheel_file.version()}+torch{torch['__version__'].partition('+')[0]}.{kind}"
    wheel_file.describe(tree, "shardline_models", version, f"shardline=={wheel_file.version()}")
    return version


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("built", type=Path, help="a folder of the programs and libraries")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", required=True, help="the version that _core.so is for")
    parser.add_argument("--torch", type=Path, help="the version.py that the models are for")
    parser.add_argument("--kernel-tests", type=Path, help="a program for a third wheel")
    parser.add_argument("--stored", action="store_true", help="for an archive that compresses")
    flags = parser.parse_args()

    compression = zipfile.ZIP_STORED if flags.stored else zipfile.ZIP_DEFLATED
    flags.folder.mkdir(parents=True, exist_ok=True)
    carried: set[str] = set()

    def finish(tree: Path, tag: str, folders: list[str]) -> None:
        repaired = carry_libraries(tree, tag, folders, carried)
        print(
            wheel_file.pack(repaired, f"{tag}-{runtime_bridge.PLATFORM}", flags.folder, compression)
        )

    with tempfile.TemporaryDirectory() as work:
        lay_out_core(flags.built, tree := Path(work, "core/tree"))
        finish(tree, "cp{0}-cp{0}".format(flags.python.replace(".", "")), CORE_FOLDERS)
        if flags.torch:
            version = lay_out_models(flags.built, tree := Path(work, "models/tree"), flags.torch)
            finish(tree, "py3-none", CORE_FOLDERS + MODEL_FOLDERS)
        if flags.kernel_tests:
            tree = Path(work, "tests/tree")
            copy_stripped(flags.kernel_tests, tree / "shardline_kernel_tests")
            wheel_file.describe(tree, "shardline_kernel_tests", version)
            finish(tree, "py3-none", CORE_FOLDERS + MODEL_FOLDERS)


if __name__ == "__main__":
    main()
