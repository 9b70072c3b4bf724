"""One zip file with everything that installing R needs, for a machine with no network.

It holds manifest.json, the conda packages under archives/, and any wheels under wheels/.
"""

from __future__ import annotations

import hashlib
import json
import re
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from logitree.errors import FileError
from logitree.io.atomic import replacing
from logitree.r.bridge.channel import exact_packages, install_failure, transfer
from logitree.r.bridge.installer import ensure_installed, install, installing
from logitree.r.bridge.packages import RUNTIME, PackageSet, downloads, home, sha256_of, system_name
from logitree.r.bridge.wheels import wheel_files

_MANIFEST = "manifest.json"
# These names become paths, so they must not be able to leave the cache.
_PIN = re.compile(r"[\w-]+/\w[\w.+!-]* [0-9a-f]{64} \d+")
_WHEEL = re.compile(r"\w[\w.+!-]*\.whl")


def make_bundle(path: Path, packages: PackageSet = RUNTIME) -> None:
    """Install `packages` here if need be, and write the same ones into a bundle."""
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as bundle:
        ensure_installed(packages)
        with installing(packages):
            pins = exact_packages(packages)
            wheels = wheel_files(packages)
        manifest = {
            "system": system_name(),
            "packages": packages.identity,
            "pins": pins,
            "wheels": [wheel.name for wheel in wheels],
        }
        bundle.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        for wheel in wheels:
            bundle.write(wheel, f"wheels/{wheel.name}")
        with tempfile.TemporaryDirectory(dir=home()) as folder:
            transfer("fetch", pins, Path(folder))
            for name, sha256, _ in map(str.split, pins):
                if sha256_of(Path(folder, name)) != sha256:
                    raise install_failure(f"hash mismatch in {name}")
                bundle.write(Path(folder, name), f"archives/{name}")


def install_bundle(path: Path, packages: PackageSet = RUNTIME) -> None:
    """Check every file of a bundle, add them to the downloads, and install from those."""
    try:
        with zipfile.ZipFile(path) as bundle:
            pins, hashes = _contents(json.loads(bundle.read(_MANIFEST)), packages, path)
            for name, sha256 in hashes.items():
                if hashlib.sha256(bundle.read(name)).hexdigest() != sha256:
                    raise ValueError(f"{name} has the wrong hash")
    except (zipfile.BadZipFile, EOFError, KeyError, OSError, TypeError, ValueError) as error:
        raise FileError(
            f"{path} is damaged, or is not a bundle ({error}). Copy it again, or make another "
            "with `logitree setup --make-bundle FILE`."
        ) from error
    with installing(packages), zipfile.ZipFile(path) as bundle:
        for name in hashes:
            target = downloads() / name
            target.parent.mkdir(parents=True, exist_ok=True)
            with replacing(target) as scratch:
                scratch.write_bytes(bundle.read(name))
        packages.remember(pins)
        install(packages)


def _contents(manifest: Any, packages: PackageSet, path: Path) -> tuple[list[str], dict[str, str]]:
    """The pins to install, and the SHA-256 of each file that the bundle must hold."""
    if manifest["system"] != system_name():
        raise FileError(
            f"{path} was made on {manifest['system']}, but this is {system_name()}. "
            "Make the bundle on the same kind of system."
        )
    if manifest["packages"] != packages.identity:
        raise FileError(
            f"{path} holds the R of another version of logitree. Make it with this version."
        )
    pins = packages.pins or manifest["pins"]
    wheels = manifest["wheels"]
    if not (pins and all(map(_PIN.fullmatch, pins)) and all(map(_WHEEL.fullmatch, wheels))):
        raise ValueError("its manifest does not list packages")
    hashes = {f"archives/{name}": sha256 for name, sha256, _ in map(str.split, pins)}
    for name, (_, sha256) in zip(wheels, packages.wheels, strict=True):
        hashes[f"wheels/{name}"] = sha256
    return pins, hashes
