"""A conda channel of tiny made-up packages, in a folder and on a loopback server."""

import base64
import hashlib
import io
import json
import socket
import tarfile
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

# What a package holds in place of its prefix, until it is installed.
PLACEHOLDER = "/opt/placeholder"


def write_channel(folder, dependencies):
    """Each package, a key of `dependencies`, holds share/NAME.txt and share/NAME.where."""
    (folder / "noarch").mkdir(parents=True)
    records = {}
    for name, depends in dependencies.items():
        index = {"name": name, "version": "1", "build": "0", "build_number": 0,
                 "depends": depends, "subdir": "noarch", "noarch": "generic"}  # fmt: skip
        archive = folder / "noarch" / f"{name}-1-0.tar.bz2"
        _write_package(archive, index)
        records[archive.name] = index | _fingerprint(archive.read_bytes(), "size")
    repodata = {"info": {"subdir": "noarch"}, "packages": records}
    (folder / "noarch" / "repodata.json").write_text(json.dumps(repodata))


def _fingerprint(content, size_key):
    return {"sha256": hashlib.sha256(content).hexdigest(), size_key: len(content)}


def _write_package(archive, index):
    name = index["name"]
    files = {f"share/{name}.txt": name.encode(), f"share/{name}.where": PLACEHOLDER.encode()}
    paths = [
        {"_path": path, "path_type": "hardlink", **_fingerprint(content, "size_in_bytes")}
        for path, content in files.items()
    ]
    paths[1] |= {"prefix_placeholder": PLACEHOLDER, "file_mode": "text"}
    files["info/index.json"] = json.dumps(index).encode()
    files["info/paths.json"] = json.dumps({"paths": paths, "paths_version": 1}).encode()
    with tarfile.open(archive, "w:bz2") as tar:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))


@contextmanager
def serving(folder, login=None):
    """The host and port of a server for `folder`, which asks for `login` if there is one."""

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def send_head(self):
            expected = login and "Basic " + base64.b64encode(login.encode()).decode()
            if self.headers["Authorization"] != expected:
                return self.send_error(401)
            return super().send_head()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def unanswered_address():
    """An address on this machine at which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"
