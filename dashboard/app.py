"""The frame around every page."""

from pathlib import Path

import streamlit as st

from otelctx.outputs import queries
from otelctx.outputs.store import Store


def main(db: Path) -> None:
    with Store(db).reading() as connection:
        for problem in queries.problems(connection):
            st.text(f"{problem.cause}: {problem.detail}")
