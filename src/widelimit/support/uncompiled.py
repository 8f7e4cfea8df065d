"""Keeps `torch.compile` out of the library, whose NumPy it would otherwise try to rewrite as PyTorch."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def uncompiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """As `torch.compiler.disable`, but it imports nothing: the caller's graph breaks, and the function runs as is."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        chosen = sys.modules["torch"].compiler.disable(function) if "torch._dynamo" in sys.modules else function
        return chosen(*arguments, **keywords)

    return call
