"""Packs what a node needs of a conda environment that holds Python."""

import compileall
import hashlib
import io
import os
import tarfile
from fnmatch import fnmatch
from importlib.util import cache_from_source
from pathlib import Path
from py_compile import PycInvalidationMode

from orchestrator.cluster.bootstrap import CXX_LIBRARIES
from orchestrator.cluster.bundles.bundle import Packed
from orchestrator.cluster.fit import PYTHON

CXX = ("libstdc++.so.6", "libgcc_s.so.1")
UNUSED = (
    *("site-packages/*", "config-*", "test/*", "ensurepip/*", "idlelib/*", "lib2to3/*"),
    *("pydoc_data/*", "tkinter/*", "turtledemo/*", "lib-dynload/_tkinter*", "*__pycache__/*"),
)


def compile_for_nodes(source: Path, root: Path) -> None:
    """Bytecode is the same on every platform. Nobody edits a layer, so it is never checked."""
    mode = PycInvalidationMode.UNCHECKED_HASH
    compileall.compile_file(
        source, force=True, quiet=2, optimize=0, invalidation_mode=mode, stripdir=str(root)
    )


def _standard_library(prefix: Path) -> list[Path]:
    folder = prefix / f"lib/python{PYTHON}"
    files = [
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(fnmatch(str(path.relative_to(folder)), p) for p in UNUSED)
    ]
    sources = [path for path in files if path.suffix == ".py"]
    for source in sources:
        compile_for_nodes(source, prefix)
    compiled = (Path(cache_from_source(source)) for source in sources)
    return files + [path for path in compiled if path.exists()]


def _shared_libraries(prefix: Path, users: list[Path]) -> list[Path]:
    """Those that the files name, and so on. A program holds the name of each that it links."""
    left = {path for path in (prefix / "lib").glob("*.so.*") if path not in users}
    found = list(users)
    for user in found:
        content = user.read_bytes()
        named = {path for path in left if b"\0%s\0" % os.fsencode(path.name) in content}
        found += named
        left -= named
    return found[len(users) :]


def pack_interpreter(prefix: Path, folder: Path) -> Packed:
    python = prefix / "bin/python3"
    files = [python, *(prefix / "lib" / name for name in CXX)]
    standard = _standard_library(prefix)
    files += _shared_libraries(prefix, files + [path for path in standard if path.suffix == ".so"])
    # conda writes the folder's path into programs, and OpenSSL loads its settings from there. On a
    # node, another user might be able to make that folder.
    here = os.fsencode(prefix)
    nowhere = b"/dev/null/".ljust(len(here), b"_")
    digest, size, draft = hashlib.sha256(), 0, folder / "python.tar.gz"
    with tarfile.open(draft, "w:gz", compresslevel=1) as archive:
        for path in sorted(files + standard):
            content = path.read_bytes().replace(here, nowhere)
            entry = tarfile.TarInfo(str(path.relative_to(prefix)))
            entry.size, entry.mtime = len(content), int(path.stat().st_mtime)
            entry.mode = 0o755 if path.stat().st_mode & 0o100 else 0o644
            archive.addfile(entry, io.BytesIO(content))
            size += len(content)
            if path.suffix != ".pyc":  # It follows from its source, but not byte for byte.
                digest.update(f"{entry.name}\0".encode() + hashlib.sha256(content).digest())
        for name in CXX:
            entry = tarfile.TarInfo(f"{CXX_LIBRARIES}/{name}")
            entry.type, entry.linkname = tarfile.SYMTYPE, f"../{name}"
            archive.addfile(entry)
    version = next(prefix.glob("conda-meta/python-[0-9]*.json")).name.split("-")[1]
    packed = Packed(layer=f"python-{digest.hexdigest()[:20]}", size=size, version=version)
    draft.rename(folder / packed.member)
    return packed
