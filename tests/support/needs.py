"""Programs and files that a user's machine may lack, but CI must have."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or missing(f"{name} is not on PATH")


def shared(path):
    found = ROOT.parent / "shared" / path
    return found if found.exists() else missing(f"../shared/{path} is absent")
