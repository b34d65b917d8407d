"""The one door from the viewer and the command to the data.

`protocol.Engine` is the interface, and `local.LocalEngine` answers it in this process.
"""
