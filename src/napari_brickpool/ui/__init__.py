"""The napari plugin. torch takes seconds to import, so only workers import it."""
