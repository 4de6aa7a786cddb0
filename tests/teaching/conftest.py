from pathlib import Path

import pytest

import dpopt as dp

MODELS = Path(__file__).parents[2] / "models"


@pytest.fixture
def maintenance():
    return dp.read(MODELS / "machine_maintenance.csv")


@pytest.fixture
def taxicab():
    return dp.read(MODELS / "taxicab.csv")
