"""How our own models cut up an image. The rounding is part of their training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from PIL import Image, ImageOps
from pydantic import BaseModel, Field
from torch import Tensor
from torch.nn.functional import interpolate

Size = tuple[int, int]  # Width and height, or columns and rows.
CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)


class Tiler(Protocol):
    def costliest_size(self) -> Size:
        """The size of an image that takes the most tokens."""

    def expansion(self, size: Size) -> str:
        """The text that takes the placeholder's place."""

    def features(self, image: Image.Image) -> dict[str, Any]: ...


class MiniCPMSlicer(BaseModel):
    """An overview of the whole image, then a grid of slices with about as many pixels each."""

    max_slice_nums: int = Field(9, gt=0)
    scale_resolution: int = 448
    patch_size: int = 14
    query_num: int
    slice_mode: bool = True
    version: float

    def costliest_size(self) -> Size:
        side = self.scale_resolution
        return side, side * self.max_slice_nums

    def expansion(self, size: Size) -> str:
        slots = "<unk>" * self.query_num
        overview = f"<image>{slots}</image>"
        if (grid := self._grid(size)) is None:
            return overview
        columns, rows = grid
        if self.version >= 2.6:
            return overview + "\n".join([f"<slice>{slots}</slice>" * columns] * rows)
        return overview + "<slice>" + "\n".join([overview * columns] * rows) + "</slice>"

    def features(self, image: Image.Image) -> dict[str, Any]:
        overview = image.resize(self._rescaled(*image.size), Image.Resampling.BICUBIC)
        tensors = [_normalized(overview)]
        if grid := self._grid(image.size):
            columns, rows = grid
            cell = max(round(image.width / columns), 1), max(round(image.height / rows), 1)
            width, height = self._rescaled(*cell)
            whole = image.resize((width * columns, height * rows), Image.Resampling.BICUBIC)
            tensors += _tiles(_normalized(whole), (width, height))
        patch = self.patch_size
        sizes = torch.tensor([tensor.shape[1:] for tensor in tensors]) // patch
        if self.version >= 2.5:  # These towers take the patches in one long row.
            tensors = [torch.cat(torch.split(tensor, patch, 1), dim=2) for tensor in tensors]
        return {"pixel_values": [tensor.contiguous() for tensor in tensors], "tgt_sizes": sizes}

    def _grid(self, size: Size) -> Size | None:
        """Among the grids with about the right area, the one closest to the image's shape."""
        (width, height), most = size, self.max_slice_nums
        ideal = min(math.ceil(width * height / self.scale_resolution**2), most)
        if ideal <= 1 or not self.slice_mode:
            return None
        counts = range(max(ideal - 1, 2), min(ideal + 1, most) + 1)
        grids = [(c, n // c) for n in counts for c in range(1, n + 1) if n % c == 0]
        return min(grids, key=lambda g: abs(math.log(width / height) - math.log(g[0] / g[1])))

    def _rescaled(self, width: int, height: int) -> Size:
        ratio, patch = width / height, self.patch_size
        height = int(self.scale_resolution / math.sqrt(ratio))
        width = int(height * ratio)
        return max(round(width / patch), 1) * patch, max(round(height / patch), 1) * patch


class Phi3Cropper(BaseModel):
    """An overview, then the largest grid of square crops that the image's shape allows."""

    SIDE: ClassVar[int] = 336
    SIDE_TOKENS: ClassVar[int] = 12

    num_crops: int = Field(16, gt=0)
    image_mean: Sequence[float] = CLIP_MEAN
    image_std: Sequence[float] = CLIP_STD

    def costliest_size(self) -> Size:
        return self.SIDE, self.SIDE * self.num_crops

    def expansion(self, size: Size) -> str:
        columns, rows = (math.ceil(side / self.SIDE) for side in self._scaled(size))
        line_ends = (rows + 1) * self.SIDE_TOKENS
        return "<|image|>" * ((columns * rows + 1) * self.SIDE_TOKENS**2 + line_ends + 1)

    def features(self, image: Image.Image) -> dict[str, Any]:
        is_tall = image.width < image.height
        wide = image.transpose(Image.Transpose.TRANSPOSE) if is_tall else image
        wide = wide.resize(self._scaled(wide.size), Image.Resampling.BILINEAR)
        gap = -wide.height % self.SIDE
        wide = ImageOps.expand(wide, (0, gap // 2, 0, gap - gap // 2), "white")
        whole = _normalized(wide, self.image_mean, self.image_std)
        whole = whole.mT if is_tall else whole
        crop = (self.SIDE, self.SIDE)
        overview = interpolate(whole[None], crop, mode="bicubic")[0]
        return {
            "pixel_values": torch.stack([overview, *_tiles(whole, crop)]),
            "image_sizes": torch.tensor(whole.shape[1:]),
        }

    def _scaled(self, size: Size) -> Size:
        ratio, most = max(size) / min(size), self.num_crops
        long = self.SIDE * max(n for n in range(1, most + 1) if n * math.ceil(n / ratio) <= most)
        short = max(int(long / ratio), 1)
        return (short, long) if size[0] < size[1] else (long, short)


@dataclass(frozen=True)
class Stretcher:
    """One square, whatever the image's shape, with a token for each patch."""

    side: int
    patch: int

    def costliest_size(self) -> Size:
        return self.side, self.side

    def expansion(self, size: Size) -> str:
        return "<unk>" * (self.side // self.patch) ** 2

    def features(self, image: Image.Image) -> dict[str, Any]:
        square = image.resize(self.costliest_size(), Image.Resampling.BICUBIC)
        return {"pixel_values": _normalized(square, CLIP_MEAN, CLIP_STD).contiguous()}


def _normalized(
    image: Image.Image, mean: Sequence[float] = (0.5,), std: Sequence[float] = (0.5,)
) -> Tensor:
    pixels = torch.from_numpy(np.array(image)) / 255
    return ((pixels - torch.tensor(mean)) / torch.tensor(std)).permute(2, 0, 1)


def _tiles(whole: Tensor, size: Size) -> list[Tensor]:
    return [tile for row in torch.split(whole, size[1], 1) for tile in torch.split(row, size[0], 2)]
