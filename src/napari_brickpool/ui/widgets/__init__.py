"""The widget kit, and the controls that know nothing of a viewer."""
