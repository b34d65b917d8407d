"""Plain data that the other packages pass around. Nothing here imports torch or Qt."""
