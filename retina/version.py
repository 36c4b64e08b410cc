"""The number of this release. pyproject.toml reads it here, and CITATION.cff repeats it."""

VERSION = "0.5.0"
