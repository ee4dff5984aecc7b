"""These tests run on a GPU where there is one, and otherwise under Triton's interpreter."""

import os

import pytest
from triton_interpreter import drop_repeated_work

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as each kernel is defined
pytest.importorskip("triton")
if not torch.cuda.is_available():
    drop_repeated_work()
