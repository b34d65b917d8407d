"""The package's version. It is known even where the package runs from a clone, not installed."""

VERSION = "0.1.0"
