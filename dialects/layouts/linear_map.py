"""Maps between numbers that are linear over XOR: matrices over GF(2), stored by column.

    swap = LinearMap((2, 1))    # bit 0 goes to bit 1, and bit 1 to bit 0
    swap(1) == 2, and (swap @ swap)(1) == 1

Layouts, swizzles and the conversions between layouts are all such maps.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class LinearMap:
    images: tuple[int, ...]  # of 1, 2, 4, ...

    def __call__(self, number: int) -> int:
        image = 0
        for bit in range(number.bit_length()):
            if number >> bit & 1:
                image ^= self.images[bit]
        return image

    def __matmul__(self, first: LinearMap) -> LinearMap:
        """The map that applies `first`, and then this one."""
        return LinearMap(tuple(map(self, first.images)))

    def inverse(self) -> LinearMap:
        """The map from each image to the least number that has it. This map must reach every
        number below some power of two, but it may do so more than once."""
        # Gaussian elimination: by its highest bit, an image and a number that has it.
        pivots: dict[int, tuple[int, int]] = {}

        def eliminate(image: int, source: int) -> tuple[int, int]:
            while pivot := pivots.get(image.bit_length()):
                image, source = image ^ pivot[0], source ^ pivot[1]
            return image, source

        for bit, image in enumerate(self.images):
            rest, source = eliminate(image, 1 << bit)
            if rest:
                pivots[rest.bit_length()] = rest, source
        assert len(pivots) == max(pivots, default=0), f"{self} misses some numbers"
        return LinearMap(tuple(eliminate(1 << bit, 0)[1] for bit in range(len(pivots))))
