"""The controllers follow the workspace, ask the engine, and update the layers."""
