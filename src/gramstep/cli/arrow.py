"""Arrow as the commands start it, when they are about to read a table."""

import sys


class _NoPandas:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def start_without_pandas() -> None:
    """Arrow's first conversion imports pandas, a fifth of a short command's time, and remembers if it could not.

    Never call it from an import hook: Arrow holds a lock while it imports pandas, and the conversion would wait for it.
    """
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pa.chunked_array([pa.array([0.5])]).to_numpy()
    finally:
        sys.meta_path.remove(finder)
