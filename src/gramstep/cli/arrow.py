"""Keeping Arrow from importing pandas, which would take a fifth of a short command's time."""

import sys


class ArrowWithoutPandas:
    """A finder for `sys.meta_path`. Arrow looks for pandas in its first conversion, and remembers if it was missing.

    So a conversion is made with pandas hidden, as soon as a table is to be read. Formulas can still import it.
    """

    hiding = False

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas" and self.hiding:
            raise ModuleNotFoundError(name=name)
        if name == "pyarrow.compute":
            arrow, self.hiding = sys.modules["pyarrow"], True
            try:
                arrow.chunked_array([arrow.array([0.5])]).to_numpy()
            finally:
                self.hiding = False
