"""The napari layers that show fields, previews and overlays."""
