"""The "Inspect" dock: read-outs, preview options, measurements, extra layers and export."""
