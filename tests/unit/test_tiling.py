"""MiniCPM-V's slices and Phi-3-vision's crops, against records of their makers' code."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image

from lorascope.plugin.models.tiling import MiniCPMSlicer, Phi3Cropper
from tests.support.recorded_tiles import (
    in_one_row,
    minicpm_slices,
    noise,
    phi3_crops,
    runs,
    statistics,
)

sizes = st.tuples(st.integers(1, 900), st.integers(1, 900))
# The makers' placeholder also holds what our family files write around an image.
FROM_THE_TEMPLATE = {2.0: "{}\n", 2.5: "{}", 2.6: "<image_id>0</image_id>{}"}


def slicer(version, **others):
    return MiniCPMSlicer(query_num=1, version=version, **others)


def quadrants(size):
    colours = bytes([255, 0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0])
    return Image.frombytes("RGB", (2, 2), colours).resize(size, Image.Resampling.NEAREST)


def recorded(model):
    return [
        pytest.param(
            run, record, id="-".join(map(str, [*run["settings"].values(), *record["size"]]))
        )
        for run in runs(model)
        for record in run["images"]
    ]


def assert_as_recorded(tiles, record):
    if "raises" not in record:
        assert_allclose([statistics(tile) for tile in tiles], record["tiles"], rtol=0, atol=0.001)


@pytest.mark.parametrize(("run", "record"), recorded("minicpm-v"))
def test_minicpm_slices_as_its_makers_do(run, record):
    ours, image = MiniCPMSlicer(**run["settings"]), noise(record["size"])
    version, patch = ours.version, ours.patch_size
    markers = run["markers"]["x".join(map(str, record.get("grid", ["none"])))]
    text = FROM_THE_TEMPLATE[version].format(ours.expansion(image.size))
    assert text == markers.replace("#", "<unk>" * ours.query_num)
    assert text.count("<unk>") == record["tokens"]

    features, oracle = ours.features(image), minicpm_slices(image, record)
    assert (features["tgt_sizes"] * patch).tolist() == [list(s.shape[1:]) for s in oracle]
    assert_as_recorded(features["pixel_values"], record)
    oracle = [in_one_row(s, patch) if version >= 2.5 else s for s in oracle]
    torch.testing.assert_close(features["pixel_values"], oracle)


@pytest.mark.parametrize(("run", "record"), recorded("phi3-vision"))
def test_phi3_crops_as_its_makers_do(run, record):
    ours, image = Phi3Cropper(**run["settings"]), noise(record["size"])
    features = ours.features(image)
    if "raises" in record:  # We keep one row of pixels where the makers' code keeps none.
        assert features["image_sizes"].tolist() == [336, 336 * ours.num_crops]
        return
    assert ours.expansion(image.size) == "<|image|>" * record["tokens"]
    assert features["image_sizes"].tolist() == record["padded"][::-1]
    assert_as_recorded(features["pixel_values"], record)
    torch.testing.assert_close(features["pixel_values"], phi3_crops(image, record))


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


@settings(max_examples=25)
@given(sizes)
def test_phi3_tokens_agree_with_its_crops(size):
    cropper = Phi3Cropper(num_crops=4)
    features = cropper.features(Image.new("RGB", size))
    rows, columns = (features["image_sizes"] // 336).tolist()
    assert features["pixel_values"].shape == (rows * columns + 1, 3, 336, 336)
    tokens = (rows * columns + 1) * 144 + 1 + (rows + 1) * 12
    assert cropper.expansion(size).count("<|image|>") == tokens


def test_phi3_pads_a_tall_image_with_white_on_both_sides():
    cropper = Phi3Cropper(num_crops=2, image_mean=[0] * 3, image_std=[1] * 3)
    _, top, bottom = cropper.features(quadrants((100, 400)))["pixel_values"]
    seen = [tuple(tile[:, 100, x].tolist()) for tile in (top, bottom) for x in (10, 120, 200, 330)]
    white = (1, 1, 1)
    assert seen == [white, (1, 0, 0), (0, 1, 0), white, white, (0, 0, 1), (0, 0, 0), white]
