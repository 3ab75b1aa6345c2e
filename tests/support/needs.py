"""Programs and files that a user's machine may lack, but CI must have."""

import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"  # where .ci/run installs


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    folders = [Path(sys.executable).parent, os.environ["PATH"], TOOLS / "llama/bin", TOOLS / "node_modules/.bin"]
    return shutil.which(name, path=os.pathsep.join(map(str, folders))) or missing(f"{name} is not on PATH")


def shared(path):
    found = ROOT.parent / "shared" / path
    return found if found.exists() else missing(f"../shared/{path} is absent")
