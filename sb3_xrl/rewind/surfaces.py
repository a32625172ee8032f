"""pygame's objects, which cannot be pickled, in a form that can."""

from __future__ import annotations

import functools
import zlib
from dataclasses import dataclass
from typing import Any

_compressed: dict[tuple[int, int], bytes] = {}


def is_surface(obj: Any) -> bool:
    return type(obj).__name__ == "Surface" and type(obj).__module__.startswith("pygame")


@dataclass(frozen=True)
class Picture:
    """A surface's format and pixels."""

    layout: tuple[Any, ...]
    colorkey: Any
    alpha: int | None
    palette: tuple[Any, ...]
    pixels: bytes

    @classmethod
    def of(cls, surface: Any) -> Picture:
        import pygame

        if surface.get_parent() is not None:
            surface = surface.copy()
        raw = memoryview(surface.get_buffer())
        key = (raw.nbytes, zlib.crc32(raw))
        # Most surfaces are the same from one step to the next, and checking is far quicker than compressing.
        if key not in _compressed:
            if len(_compressed) > 64:
                _compressed.clear()
            _compressed[key] = zlib.compress(raw, 1)
        depth = surface.get_bitsize()
        layout = (surface.get_size(), surface.get_flags() & pygame.SRCALPHA, depth, surface.get_masks())
        palette = tuple(map(tuple, surface.get_palette())) if depth == 8 else ()
        return cls(layout, surface.get_colorkey(), surface.get_alpha(), palette, _compressed[key])

    def private(self) -> Any:
        """A new surface."""
        import pygame

        surface = pygame.Surface(*self.layout)
        surface.get_buffer().write(zlib.decompress(self.pixels))
        surface.set_colorkey(self.colorkey)
        surface.set_alpha(self.alpha)
        if self.palette:
            surface.set_palette(self.palette)
        return surface

    def shared(self) -> Any:
        """A surface that other copies may hold too."""
        return _shared_surface(self)


_shared_surface = functools.lru_cache(maxsize=32)(Picture.private)


class Handle:
    """Holds an object for use in this process. In another process, where nothing is drawn, it holds None."""

    def __init__(self, obj: Any = None) -> None:
        self._obj = obj

    def get(self) -> Any:
        return self._obj

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, ()
