"""The portable back end, in plain torch. A new operation is written here first."""
