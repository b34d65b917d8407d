"""Read, check and write sidecars, the folders of packed bricks."""
