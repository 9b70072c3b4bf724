"""A saved fit: a zip file of one JSON document and its arrays. Nothing in it is code."""

from __future__ import annotations

import json
import zipfile
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from logitree.data.table import Snapshot, Table
from logitree.errors import FileError
from logitree.io.atomic import replacing
from logitree.io.saved.codec import decode, encode
from logitree.model.account import Account
from logitree.model.record import Record

FORMAT, FORMAT_VERSION = "logitree fit", 1
_DOCUMENT = "fit.json"


def write_fit(
    path: str | PathLike[str],
    record: Record,
    account: Account,
    fingerprint: str,
    rows: Snapshot | None,
) -> None:
    arrays: list[Any] = []
    if rows is None and (beliefs := account.call.arguments.get("beliefs")):
        # The rows of a belief about an average may well be the training rows.
        kept = [own if isinstance(own.at, dict) else replace(own, at=None) for own in beliefs]
        account = replace(
            account,
            call=replace(account.call, arguments=account.call.arguments | {"beliefs": kept}),
        )
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "data_fingerprint": fingerprint,
        "record": encode(record, arrays),
        "account": encode(account, arrays),
        "data": rows and encode(rows.to_frame(), arrays),
        "arrays": len(arrays),
    }
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        # Entries made this way carry no date, so one fit always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def read_fit(path: str | PathLike[str]) -> tuple[Record, Account, Snapshot | str]:
    """The fit's parts. The last is its training rows or else their fingerprint."""
    try:
        with Path(path).expanduser().open("rb") as file:
            start = file.read(64)
            if not start.startswith(b"PK") or _DOCUMENT.encode() not in start:
                raise FileError(f"{path} is not a fit that logitree saved.")
            with zipfile.ZipFile(file) as archive:
                return _read_archive(archive, path)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from error
    except FileError:
        raise
    except Exception as error:  # Damaged bytes can fail in any of the decoders, in any way.
        raise FileError(f"{path} is truncated or damaged ({error}). Save the fit again.") from error


def _read_archive(archive: zipfile.ZipFile, path: object) -> tuple[Record, Account, Snapshot | str]:
    # With no compression, what is read can be no larger than the file.
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
        raise FileError(
            f"{path} was repacked by another program. Use the file that logitree saved."
        )
    document = json.loads(archive.read(_DOCUMENT))
    if document.get("format") != FORMAT:
        raise FileError(f"{path} is not a fit that logitree saved.")
    if document["version"] > FORMAT_VERSION:
        raise FileError(
            f"{path} was saved by a newer logitree, in format {document['version']}; this one "
            f"reads formats up to {FORMAT_VERSION}. Upgrade logitree."
        )
    arrays = []
    for number in range(document["arrays"]):
        with archive.open(f"{number}.npy") as entry:
            arrays.append(np.lib.format.read_array(entry, allow_pickle=False))
    record, account, rows = (
        decode(document[part], arrays) for part in ("record", "account", "data")
    )
    if not (isinstance(record, Record) and isinstance(account, Account)):
        raise ValueError("it holds no fit")
    return (
        record,
        account,
        str(document["data_fingerprint"]) if rows is None else Table(rows).snapshot(rows.columns),
    )
