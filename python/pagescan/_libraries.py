"""Other packages, none of which is loaded before it is needed."""

import importlib
import importlib.util
import os
from typing import Any

from . import _native
from ._native import Error


def need(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Error(f"this needs {name}, which cannot be imported ({error}); pip install {name}") from error


def find_nvrtc() -> None:
    """Tells the engine where NVIDIA's wheels are."""
    spec = importlib.util.find_spec("nvidia")
    folders = (spec and spec.submodule_search_locations) or []
    _native.find_wheels_in([os.path.dirname(folder) for folder in folders])
