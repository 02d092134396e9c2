import os
from pathlib import Path

import pytest

from klab.core.cache import Cache
from klab.kernel.default_source import newest_source
from klab.kernel.kbuild import Kbuild
from klab.kernel.source import open_source
from klab.kernel.toolchain import Toolchain


@pytest.fixture(scope="session")
def kernel_tree():
    return open_source(newest_source(), Cache.default()).tree


@pytest.fixture(scope="session")
def source_6_1():
    """Where apt does not offer it, scripts/setup --tests downloads it."""
    installed = Path("/usr/src/linux-source-6.1.tar.xz")
    return installed if installed.exists() else Path(__file__).parents[1] / ".venv" / installed.name


@pytest.fixture(scope="session")
def kernel_tree_6_1(source_6_1):
    return open_source(source_6_1, Cache.default()).tree


@pytest.fixture(scope="session")
def llvm():
    return Toolchain.llvm()


@pytest.fixture(scope="session")
def kbuild(llvm):
    cache = Cache.default()
    return Kbuild(open_source(newest_source(), cache), llvm, cache)


@pytest.fixture(scope="session")
def lab_cache(tmp_path_factory):
    """Starts empty, unless KLAB_CACHE names a cache."""
    return Cache(Path(os.environ.get("KLAB_CACHE") or tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def debian_kernel():
    """scripts/setup --tests downloads it."""
    return max(Path(__file__).parents[1].glob(".venv/linux-image-*.deb"))


@pytest.fixture
def install(tmp_path):
    """Makes a stand-in for a program, which prints one line whatever it is asked."""

    def write(name, says=""):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\necho '{says}'\n")
        path.chmod(0o755)
        return path

    return write


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"kernel_tree", "kernel_tree_6_1", "kbuild", "debian_kernel"}.intersection(item.fixturenames):
            item.add_marker("kernel")
    # The kernel builds take longest, so one worker starts on them while the others run the rest.
    items.sort(key=lambda item: item.path.name != "test_end_to_end.py")
