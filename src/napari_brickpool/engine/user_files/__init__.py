"""Files that stay on the user's own machine whichever engine is used: settings and workspaces."""
