"""The user's cache of built things, safe when two processes build at once or one is killed."""

import functools
import hashlib
import os
import platform
import shutil
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock
import platformdirs

from tilewright.errors import ToolError
from tilewright.sim.cache import entries, eviction
from tilewright.support import progress

LOCK_SECONDS = 3600
"""How long to wait for another process that builds the same thing."""


def cache_dir() -> Path:
    """The cache's folder. Deleting it, or anything in it, only costs a rebuild."""
    chosen = os.environ.get("TILEWRIGHT_CACHE")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("tilewright")


def find(name: str, key: Iterable[str | bytes]) -> Path | None:
    """The finished folder for this key, if it is there and whole."""
    folder = _folder(name, key)
    return folder if entries.hold(folder) else None


def cached_build(
    name: str, key: Iterable[str | bytes], build: Callable[[Path], None], anew: bool = False
) -> Path:
    """The finished folder for this key, which `build` fills if it is missing or damaged.

    `build` gets an empty folder that is renamed afterwards, so it must not record that path.
    Nothing may write to the finished folder, but one that is built `anew` takes its place.
    """
    folder, limit = _folder(name, key), eviction.limit_bytes()
    try:
        if anew or not entries.hold(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            eviction.clear_abandoned(folder.parent)
            _build_once(folder, build, anew)
            eviction.evict(folder.parent, limit)
    except filelock.Timeout:
        raise ToolError(
            f"another process has been building {folder} for {LOCK_SECONDS // 60} minutes; "
            "stop it and try again"
        ) from None
    except OSError as error:
        raise ToolError(
            f"cannot build {folder}: {error}; set TILEWRIGHT_CACHE to a writable folder with room"
        ) from error
    return folder


def _folder(name: str, key: Iterable[str | bytes]) -> Path:
    digest = hashlib.sha256()
    for part in key:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return cache_dir() / f"{name}-{digest.hexdigest()[:24]}"


def _build_once(folder: Path, build: Callable[[Path], None], anew: bool) -> None:
    lock = eviction.build_lock(folder)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        with progress.status(f"Waiting for another process to build {folder.name}"):
            lock.acquire(LOCK_SECONDS)
    try:
        if not anew and entries.hold(folder):
            return
        if not anew and (folder / entries.SEAL).exists():
            progress.notice(f"warning: {folder} is damaged, and is built again")
        partial = entries.scratch(folder)
        try:
            build(partial)
            entries.seal(partial)
            partial.chmod(folder.parent.stat().st_mode)
            entries.remove(folder)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        if not entries.hold(folder):
            raise OSError("it does not read back as it was written")
    finally:
        lock.release()


def clear_abandoned() -> None:
    """For a caller that has killed processes which may have been building."""
    eviction.clear_abandoned(cache_dir())


def cxx() -> str | None:
    """The path of a C++ compiler: the one that CXX names, or else the system's."""
    names = (os.environ.get("CXX"), "c++", "g++", "clang++")
    return next((found for name in names if name and (found := shutil.which(name))), None)


@functools.cache
def native_key(compiler: str) -> str:
    """The part of a key that says which compiler built for which processor."""
    version = subprocess.run([compiler, "--version"], capture_output=True, text=True, timeout=60)
    try:
        first_core = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    except OSError:
        first_core = [f"model name: {platform.processor()} {platform.node()}"]
    traits = ("model name", "flags", "Features", "CPU part", "isa")
    cpu = [line for line in first_core if line.startswith(traits)]
    return "\n".join([version.stdout, platform.machine(), *platform.libc_ver(), *cpu])
