"""Lets libraries from a new GCC run on an older system's libstdc++ and libgcc.

A wheel cannot carry a newer libstdc++: it crashes beside the system's, which PyTorch, grpcio and
PyArrow load. So it carries a small library, the bridge, with only the functions that the oldest
system lacks, as Red Hat's toolsets do. Most come from GCC's static library, and newer_runtime.cc
has the rest. The wheel's files then ask for those functions without a version.
"""

import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

TOOLS = f"{sys.prefix}/bin/x86_64-conda-linux-gnu-"

# The oldest systems that the wheels run on, such as RHEL 8, and the newest symbols that those have.
PLATFORM = "manylinux_2_28_x86_64"
NEWEST = {"CXXABI": (1, 3, 11), "GCC": (7, 0, 0), "GLIBCXX": (3, 4, 24)}


def output_of(*command: object, folder: Path | None = None) -> str:
    return subprocess.check_output([str(word) for word in command], text=True, cwd=folder)


def is_too_new(version: str) -> bool:
    family, _, number = version.rpartition("_")
    return family in NEWEST and tuple(map(int, number.split("."))) > NEWEST[family]


def lacking(path: Path) -> set[str]:
    """The symbols that it needs, and that the oldest system does not have."""
    listing = output_of(TOOLS + "nm", "--dynamic", "--just-symbols", "--undefined-only", path)
    symbols = (line.partition("@") for line in listing.split())
    return {name for name, _, version in symbols if is_too_new(version)}


def definitions(path: Path) -> dict[str, str]:
    """From each symbol of an object file or archive to the member that has it."""
    flags = "--print-file-name", "--defined-only", "--extern-only", "--quiet"
    lines = output_of(TOOLS + "nm", *flags, path).splitlines()
    return {line.split()[-1]: line.split(":")[-2] for line in lines}


def build(bridge: Path, wanted: set[str], work: Path) -> None:
    source, own = Path(__file__).with_name("newer_runtime.cc"), work / "own.o"
    output_of(TOOLS + "g++", "-std=c++20", "-O2", "-fPIC", "-c", source, "-o", own)
    archive = Path(output_of(TOOLS + "g++", "-print-file-name=libstdc++.a").strip())
    ours, members = definitions(own), definitions(archive)
    (work / "exports").write_text(f"{{ global: {'; '.join(sorted(wanted))}; local: *; }};")
    flags = ["-shared", f"-Wl,-soname,{bridge.name},--version-script=exports,--gc-sections,-z,defs"]
    taken: set[str] = set()
    # What is taken from the archive may itself need more.
    while wanted:
        if unknown := sorted(wanted - ours.keys() - members.keys()):
            sys.exit(f"shardline: neither {PLATFORM} nor {source} has {', '.join(unknown)}")
        taken |= {members[name] for name in wanted - ours.keys()}
        output_of(TOOLS + "ar", "x", archive, *taken, folder=work)
        objects = own, *sorted(taken), "-Wl,--allow-multiple-definition"
        output_of(TOOLS + "g++", *objects, "-o", bridge, *flags, "-lgcc", "-pthread", folder=work)
        wanted = lacking(bridge)
    output_of("patchelf", "--remove-rpath", bridge)


def forget_new_versions(path: Path) -> None:
    """The loader refuses a file that so much as names a version that the system lacks."""
    no_version = struct.pack("<H", 1)
    with path.open("r+b") as file:
        elf = ELFFile(file)
        needs, uses = map(elf.get_section_by_name, (".gnu.version_r", ".gnu.version"))
        edits, numbers, start = {}, set(), needs["sh_offset"]
        for library, entries in needs.iter_versions():
            versions, place = list(entries), start + library["vn_aux"]
            for version in versions:
                if is_too_new(version.name):
                    # The entry stays in its list, as a repeat of an old one.
                    old = next(each for each in versions if not is_too_new(each.name))
                    edits[place] = struct.pack("<I", old["vna_hash"])
                    edits[place + 8] = struct.pack("<I", old["vna_name"])
                    numbers.add(version["vna_other"])
                place += version["vna_next"]
            start += library["vn_next"]
        for index, (number,) in enumerate(struct.iter_unpack("<H", uses.data())):
            if number in numbers:
                edits[uses["sh_offset"] + 2 * index] = no_version
        for place, value in edits.items():
            file.seek(place)
            file.write(value)


def add_bridge(bridge: Path, files: list[Path]) -> None:
    """Makes it, and has those of `files` link it that need it. They must look in its folder."""
    wanted = {path: symbols for path in files if (symbols := lacking(path))}
    with tempfile.TemporaryDirectory() as work:
        build(bridge, set().union(*wanted.values()), Path(work))
    for path in wanted:
        forget_new_versions(path)
        output_of("patchelf", "--add-needed", bridge.name, path)
