"""The napari plugin. It reaches data only through an engine, and keeps choices in a workspace."""
