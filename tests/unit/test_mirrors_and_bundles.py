"""Installing from a mirror or a bundle, and keeping an installation that is moved or damaged."""

import json
import os
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import logitree as lt
from logitree.r.bridge.bundle import install_bundle, make_bundle
from logitree.r.bridge.installer import ensure_installed, reinstall
from logitree.r.bridge.packages import UNIX_RUNTIME, WINDOWS_RUNTIME, PackageSet, downloads, home
from tests.support.mirror import serving, unanswered_address, write_channel

pytestmark = pytest.mark.installer

# The shape of r-base's dependencies on macOS.
DEPENDENCIES = {
    "base": ["llvm-openmp", "zlib >=1", "clang_osx-arm64", "gfortran_impl_osx-arm64"],
    "clang_osx-arm64": ["cctools", "llvm-tools"],
    "gfortran_impl_osx-arm64": ["llvm-openmp", "mpfr"],
    "cctools": ["libllvm19"],
    "llvm-tools": ["libllvm19"],
    "libllvm19": ["zlib"],
    "llvm-openmp": [],
    "mpfr": [],
    "zlib": [],
}
HINT = r'(?s:.*)engine="numpy", or LOGITREE_ENGINE=numpy .* gives the same numbers'


@pytest.fixture
def channel(tmp_path):
    write_channel(tmp_path / "channel", DEPENDENCIES)
    return tmp_path / "channel"


@pytest.fixture
def packages(channel, tmp_path, monkeypatch):
    """A set with no pins, an empty cache, and a mirror that has the set."""
    monkeypatch.setenv("LOGITREE_HOME", str(tmp_path / "home"))
    with serving(channel) as address:
        monkeypatch.setenv("LOGITREE_CONDA_MIRROR", f"http://{address}")
        yield PackageSet("tiny", ("base",), tmp_path)


@pytest.fixture
def go_offline(monkeypatch):
    with unanswered_address() as address:
        yield lambda: monkeypatch.setenv("LOGITREE_CONDA_MIRROR", address)


@pytest.fixture
def bundle(packages, tmp_path, monkeypatch):
    """Made in one cache; the cache is then a new one."""
    make_bundle(tmp_path / "r.zip", packages)
    monkeypatch.setenv("LOGITREE_HOME", str(tmp_path / "far"))
    return tmp_path / "r.zip"


def assert_works(packages):
    share = ensure_installed(packages) / "share"
    assert sorted(path.read_text() for path in share.glob("*.txt")) == [
        "base",
        "llvm-openmp",
        "zlib",
    ]
    assert Path((share / "base.where").read_text()) == packages.prefix


def test_a_mirror_is_used_and_what_only_compilers_need_is_left_out(packages, capsys):
    assert_works(packages)
    assert f"from the mirror {os.environ['LOGITREE_CONDA_MIRROR']}" in capsys.readouterr().err


@pytest.mark.parametrize("runtime", [UNIX_RUNTIME, WINDOWS_RUNTIME], ids=["unix", "windows"])
def test_the_solver_can_read_every_systems_constraints(packages, runtime):
    with pytest.raises(lt.RuntimeSetupError, match="has no set of the packages"):
        ensure_installed(replace(packages, specs=runtime.specs))


def test_a_mirror_may_be_a_folder(packages, channel, monkeypatch):
    monkeypatch.setenv("LOGITREE_CONDA_MIRROR", str(channel))
    assert_works(packages)
    make_bundle(channel / "r.zip", packages)
    assert zipfile.Path(channel / "r.zip", "archives/noarch/zlib-1-0.tar.bz2").exists()


def test_a_mirrors_password_is_used_and_never_shown(packages, channel, monkeypatch, capsys):
    with serving(channel, login="user:sesame") as address:
        monkeypatch.setenv("LOGITREE_CONDA_MIRROR", f"http://user:barley@{address}")
        with pytest.raises(lt.RuntimeSetupError, match="was refused: check the password") as error:
            ensure_installed(packages)
        assert "barley" not in str(error.value)
        monkeypatch.setenv("LOGITREE_CONDA_MIRROR", f"http://user:sesame@{address}")
        assert_works(packages)
    assert "sesame" not in capsys.readouterr().err


def test_a_wrong_mirror_is_named(packages, monkeypatch):
    monkeypatch.setenv("LOGITREE_CONDA_MIRROR", os.environ["LOGITREE_CONDA_MIRROR"] + "/typo")
    with pytest.raises(
        lt.RuntimeSetupError, match="A file is missing from the mirror .*/typo" + HINT
    ):
        ensure_installed(packages)
    monkeypatch.setenv("LOGITREE_CONDA_MIRROR", "no-such-folder")
    with pytest.raises(lt.RuntimeSetupError, match="must be the address of a copy" + HINT):
        ensure_installed(packages)


def test_an_unsolvable_set_is_not_a_network_error(packages):
    with pytest.raises(lt.RuntimeSetupError, match="has no set of the packages" + HINT) as error:
        ensure_installed(replace(packages, specs=("base", "zlib=2")))
    assert "could not be reached" not in str(error.value)
    assert "zlib" in str(error.value)


def test_with_no_network_the_message_says_so_and_the_next_try_works(packages, go_offline):
    mirror = os.environ["LOGITREE_CONDA_MIRROR"]
    go_offline()
    with pytest.raises(lt.RuntimeSetupError, match="could not be reached.*--from-bundle" + HINT):
        ensure_installed(packages)
    os.environ["LOGITREE_CONDA_MIRROR"] = mirror
    assert_works(packages)


def test_a_full_disk_is_named_and_the_next_try_works(packages, monkeypatch):
    with monkeypatch.context() as full:
        full.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
        with pytest.raises(lt.RuntimeSetupError, match="disk is full.*LOGITREE_HOME" + HINT):
            ensure_installed(packages)
    assert_works(packages)


def test_a_download_with_the_wrong_hash_is_neither_installed_nor_bundled(
    packages, channel, monkeypatch
):
    assert_works(packages)
    shutil.copy(channel / "noarch/mpfr-1-0.tar.bz2", channel / "noarch/zlib-1-0.tar.bz2")
    with pytest.raises(lt.RuntimeSetupError, match="not the file that was expected"):
        make_bundle(channel / "r.zip", packages)
    assert not (channel / "r.zip").exists()
    monkeypatch.setenv("LOGITREE_HOME", str(channel.with_name("other")))
    with pytest.raises(lt.RuntimeSetupError, match="not the file that was expected"):
        ensure_installed(packages)
    assert not packages.installed


def move_home(monkeypatch):
    monkeypatch.setenv("LOGITREE_HOME", str(home().rename(home().with_name("moved"))))


def test_a_moved_home_is_rebuilt_with_no_network(packages, go_offline, monkeypatch, capsys):
    ensure_installed(packages)
    go_offline()
    move_home(monkeypatch)
    assert_works(packages)
    assert "R was moved from" in capsys.readouterr().err
    assert [path.name for path in home().glob("*tiny*")] == [packages.identity]


def test_a_home_moved_without_its_downloads_can_still_be_put_back(
    packages, go_offline, monkeypatch
):
    ensure_installed(packages)
    first = home()
    shutil.rmtree(downloads() / "packages")
    go_offline()
    move_home(monkeypatch)
    with pytest.raises(lt.RuntimeSetupError, match="could not be reached"):
        ensure_installed(packages)
    monkeypatch.setenv("LOGITREE_HOME", str(home().rename(first)))
    assert_works(packages)


def test_a_home_moved_to_where_it_cannot_be_rebuilt_says_so(packages, monkeypatch):
    def refuse(*_):
        raise PermissionError("Read-only")

    ensure_installed(packages)
    move_home(monkeypatch)
    monkeypatch.setattr(Path, "rename", refuse)
    with pytest.raises(
        lt.RuntimeSetupError, match=r"was installed in .*home, and cannot run from .*moved"
    ):
        ensure_installed(packages)


def test_reinstalling_needs_the_network_only_for_damaged_downloads(packages, go_offline):
    ensure_installed(packages)
    (packages.prefix / "share/zlib.txt").write_text("ZLIB")
    reinstall(packages)
    assert_works(packages)
    go_offline()
    (packages.prefix / "share/zlib.txt").unlink()
    reinstall(packages)
    assert_works(packages)


def test_a_bundle_installs_moves_and_repairs_with_no_network(
    packages, bundle, go_offline, monkeypatch
):
    go_offline()
    install_bundle(bundle, packages)
    assert_works(packages)
    bundle.unlink()
    move_home(monkeypatch)
    assert_works(packages)
    (packages.prefix / "share/zlib.txt").write_text("ZLIB")
    reinstall(packages)
    assert_works(packages)


@pytest.mark.parametrize(
    ("manifest", "files", "message"),
    [
        ({"system": "darwin-ppc"}, {}, "was made on darwin-ppc, but this is"),
        ({"packages": "tiny-0"}, {}, "another version of logitree"),
        ({"pins": [f"../../x {'0' * 64} 1"]}, {}, "does not list packages"),
        ({"pins": []}, {}, "does not list packages"),
        ({}, {"archives/noarch/zlib-1-0.tar.bz2": b"other"}, "zlib-1-0.tar.bz2 has the wrong hash"),
        ({}, {"manifest.json": b"[]"}, "is not a bundle"),
    ],
)
def test_a_wrong_bundle_is_refused_before_anything_is_written(
    packages, bundle, manifest, files, message
):
    with zipfile.ZipFile(bundle) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    contents["manifest.json"] = json.dumps(json.loads(contents["manifest.json"]) | manifest)
    with zipfile.ZipFile(bundle, "w") as archive:
        for name, content in (contents | files).items():
            archive.writestr(name, content)
    with pytest.raises(lt.FileError, match=message):
        install_bundle(bundle, packages)
    assert not home().exists()


def test_a_bundle_cut_short_is_refused(packages, bundle):
    bundle.write_bytes(bundle.read_bytes()[:-100])
    with pytest.raises(lt.FileError, match="is damaged, or is not a bundle"):
        install_bundle(bundle, packages)
