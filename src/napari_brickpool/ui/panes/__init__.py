"""What the plugin draws itself beside napari's canvas: captions, the crosshair, the side planes."""
