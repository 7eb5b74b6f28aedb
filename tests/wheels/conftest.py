import pytest
from stand_ins import Environment


@pytest.fixture
def venv(tmp_path):
    return Environment(tmp_path / "user env")
