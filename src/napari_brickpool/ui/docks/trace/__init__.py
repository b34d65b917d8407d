"""The "Trace" dock: from a bare scan to normals, an umbilicus, a patch and labels."""
