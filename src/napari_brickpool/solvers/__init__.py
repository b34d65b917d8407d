"""Work out normals, an umbilicus, sheets and labels from the voxels of a pool."""
