"""The layers beside the fields: previews, glyphs, overlays and the region's rectangle."""
