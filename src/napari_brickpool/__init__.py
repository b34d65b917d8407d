"""Browse and preview huge sparse volumes from a device-resident brick pool.

`__init__.pyi` lists the whole public surface. Its names load on first use, so that importing the
package costs no torch, numba, Qt or napari.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
