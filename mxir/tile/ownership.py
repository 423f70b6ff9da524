"""Keeps one kernel's values out of another: their ops are gone, and MLIR would end the process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Generic, TypeVar

from mxir.dialects.errors import Error

Content = TypeVar("Content")

_KERNEL: ContextVar[object] = ContextVar("kernel", default=None)


@contextlib.contextmanager
def new_kernel() -> Iterator[None]:
    token = _KERNEL.set(object())
    try:
        yield
    finally:
        _KERNEL.reset(token)


class Owned(Generic[Content]):
    """An attribute that can be read only while the kernel that set it is being traced."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, content: Content) -> None:
        vars(instance)[self._name] = content, _KERNEL.get()

    def __get__(self, instance: object, owner: type) -> Content:
        if instance is None:
            return self  # type: ignore[return-value]
        content: Content
        content, kernel = vars(instance)[self._name]
        if kernel is not _KERNEL.get():
            raise Error(f"{instance!r} belongs to another kernel; each must make its own")
        return content
