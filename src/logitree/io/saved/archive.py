"""A saved fit: a zip file of one JSON document and its arrays. Nothing in it is code."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from logitree.data.table import Table
from logitree.errors import FileError
from logitree.inference.fitted import FittedModel
from logitree.io.atomic import replacing
from logitree.io.saved import format1, format2, format4, schema
from logitree.io.saved.values import decode, encode

FORMAT = "logitree fit"
FORMAT_VERSION = 5
_DOCUMENT = "fit.json"


def write_fit(path: str | PathLike[str], model: FittedModel, *, with_rows: bool) -> None:
    rows = model.training_table().snapshot(model.account.columns).to_frame() if with_rows else None
    if not with_rows and model.spec.beliefs:
        # The rows of a belief about an average may well be the training rows.
        kept = [
            replace(b, at=None) if isinstance(b.at, pd.DataFrame) else b for b in model.spec.beliefs
        ]
        model = replace(model, spec=replace(model.spec, beliefs=kept))
    arrays: list[Any] = []
    content = {"data_fingerprint": model.data_fingerprint, **schema.write(model), "data": rows}
    document = {"format": FORMAT, "version": FORMAT_VERSION, **encode(content, arrays)}
    entries = list(map(_as_bytes, arrays))
    document["checksums"] = [hashlib.sha256(entry).hexdigest() for entry in entries]
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        # Entries made this way carry no date, so one fit always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))
        for number, entry in enumerate(entries):
            archive.writestr(zipfile.ZipInfo(f"{number}.npy"), entry)


def _as_bytes(array: Any) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def read_fit(path: str | PathLike[str]) -> FittedModel:
    try:
        with Path(path).expanduser().open("rb") as file:
            start = file.read(64)
            if not start.startswith(b"PK") or _DOCUMENT.encode() not in start:
                raise FileError(f"{path} is not a fit that logitree saved.")
            with zipfile.ZipFile(file) as archive:
                content = _read_content(archive, path)
        rows = content["data"]
        training = (
            str(content["data_fingerprint"]) if rows is None else Table(rows).snapshot(rows.columns)
        )
        return schema.read(content, training)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from error
    except FileError:
        raise
    except Exception as error:  # Damaged bytes can fail in any of the decoders, in any way.
        raise FileError(f"{path} is truncated or damaged ({error}). Save the fit again.") from error


def _read_content(archive: zipfile.ZipFile, path: object) -> Any:
    """The document in today's format, with its arrays in place."""
    # With no compression, what is read can be no larger than the file.
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
        raise FileError(
            f"{path} was repacked by another program. Use the file that logitree saved."
        )
    document = json.loads(archive.read(_DOCUMENT))
    if document.get("format") != FORMAT:
        raise FileError(f"{path} is not a fit that logitree saved.")
    if (version := document["version"]) > FORMAT_VERSION:
        raise FileError(
            f"{path} was saved by a newer logitree, in format {version}; this one "
            f"reads formats up to {FORMAT_VERSION}. Upgrade logitree."
        )
    arrays = []
    for number, checksum in enumerate(
        [None] * document["arrays"] if version == 1 else document["checksums"]
    ):
        # Reading an entry whole makes zipfile check its CRC, which is all that format 1 has.
        entry = archive.read(f"{number}.npy")
        if checksum not in (None, hashlib.sha256(entry).hexdigest()):
            raise ValueError(f"array {number} does not match its checksum")
        arrays.append(np.lib.format.read_array(io.BytesIO(entry), allow_pickle=False))
    content = format1.migrate(document, arrays) if version == 1 else decode(document, arrays)
    content = format2.migrate(content) if version <= 2 else content
    return format4.migrate(content) if version <= 4 else content
