import os
import tempfile
from pathlib import Path

import pytest
from prefix_kit import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def in_memory():
    """A folder on another file system than tmp_path, where an fsync costs nothing."""
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("needs /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)
