"""MiniCPM-V's slices and Phi-3-vision's crops."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lorascope.plugin.models.tiling import CropSettings, MiniCPMSlicer, Phi3Cropper, SliceSettings

sizes = st.tuples(st.integers(1, 900), st.integers(1, 900))


def slicer(version, **others):
    return MiniCPMSlicer(SliceSettings(query_num=1, version=version, **others))


def quadrants(size):
    colours = bytes([255, 0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0])
    return Image.frombytes("RGB", (2, 2), colours).resize(size, Image.Resampling.NEAREST)


def test_minicpm_markers():
    tile = "<image><unk></image>"
    assert slicer(2.5).expansion((448, 448)) == tile
    assert slicer(2.5).expansion((800, 800)) == f"{tile}<slice>{tile * 2}\n{tile * 2}</slice>"
    assert slicer(2.6).expansion((448, 800)) == tile + "<slice><unk></slice>\n<slice><unk></slice>"


def test_minicpm_slices_are_in_reading_order_after_the_overview():
    features = slicer(2.0).features(quadrants((800, 800)))
    centres = [tuple(tile[:, 224, 224].tolist()) for tile in features["pixel_values"][1:]]
    assert centres == [(1, -1, -1), (-1, 1, -1), (-1, -1, 1), (-1, -1, -1)]
    assert slicer(2.0).features(quadrants((1200, 900)))["tgt_sizes"].tolist() == [
        [28, 37],
        *[[34, 30]] * 6,
    ]


def test_minicpm_patches_lie_in_one_row_from_2_5_on():
    [grid], [row] = (slicer(v).features(quadrants((300, 200)))["pixel_values"] for v in (2.0, 2.5))
    second_row_start = grid.shape[2]
    assert row.shape == (3, 14, grid[0].numel() // 14)
    assert torch.equal(row[:, :, second_row_start : second_row_start + 14], grid[:, 14:28, :14])


@settings(max_examples=25)
@given(sizes)
def test_minicpm_has_a_slot_for_each_slice(size):
    small = slicer(2.6, scale_resolution=112)
    slices = small.features(Image.new("RGB", size))["pixel_values"]
    assert small.expansion(size).count("<unk>") == len(slices) <= 10


@pytest.mark.parametrize(
    ("size", "crops", "tokens"),
    [
        ((500, 500), 4, 757),
        ((300, 300), 16, 2509),
        ((50, 8000), 16, 2653),
        ((1200, 900), 16, 1921),
        ((1200, 900), 1, 313),
    ],
)
def test_phi3_token_counts(size, crops, tokens):
    assert Phi3Cropper(CropSettings(num_crops=crops)).expansion(size) == "<|image|>" * tokens


@settings(max_examples=25)
@given(sizes)
def test_phi3_tokens_agree_with_its_crops(size):
    cropper = Phi3Cropper(CropSettings(num_crops=4))
    features = cropper.features(Image.new("RGB", size))
    rows, columns = (features["image_sizes"] // 336).tolist()
    assert features["pixel_values"].shape == (rows * columns + 1, 3, 336, 336)
    tokens = (rows * columns + 1) * 144 + 1 + (rows + 1) * 12
    assert cropper.expansion(size).count("<|image|>") == tokens


def test_phi3_pads_a_tall_picture_with_white_on_both_sides():
    cropper = Phi3Cropper(CropSettings(num_crops=2, image_mean=[0] * 3, image_std=[1] * 3))
    _, top, bottom = cropper.features(quadrants((100, 400)))["pixel_values"]
    seen = [tuple(tile[:, 100, x].tolist()) for tile in (top, bottom) for x in (10, 120, 200, 330)]
    white = (1, 1, 1)
    assert seen == [white, (1, 0, 0), (0, 1, 0), white, white, (0, 0, 1), (0, 0, 0), white]
