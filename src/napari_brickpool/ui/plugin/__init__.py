"""The entry points that napari calls: the reader, the writers, and opening a dock."""
