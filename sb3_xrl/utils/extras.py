"""Packages that only some agents need."""

import importlib
from types import ModuleType

_EXTRAS = {"sb3_contrib": "contrib", "rl_zoo3": "zoo", "shap": "shap"}


def require(package: str) -> ModuleType:
    """Import a package that may be an extra."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        raise ImportError(
            f"This needs {package}. Install it with: pip install {package} "
            f'(or, in a clone of sb3_xrl: pip install ".[{_EXTRAS[package]}]")'
        ) from error
