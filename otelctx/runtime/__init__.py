"""Wires the stages together inside an observed process."""
