"""Against torchvision, called as transformers calls it."""

import numpy as np
import pytest
import torch
from media.probe import Refused
from numpy.testing import assert_array_equal
from PIL import Image
from torchvision.transforms.v2 import functional
from transformers.image_transforms import convert_to_rgb
from transformers.image_utils import pil_torch_interpolation_mapping

EDGES = [(1, 1, 9, 7), (9, 7, 1, 1), (40, 50, 40, 21), (40, 50, 77, 50), (40, 50, 40, 50)]
EDGES += [(3, 9000, 5, 2), (9000, 3, 2, 5), (2, 3, 300, 400), (480, 640, 512, 512)]


def expected(pixels, size, resample):
    mode = pil_torch_interpolation_mapping[resample]
    planes = torch.from_numpy(pixels).permute(2, 0, 1).contiguous()
    return functional.resize(planes, size, mode, antialias=True).permute(1, 2, 0).numpy()


@pytest.mark.parametrize("resample", range(4), ids=["nearest", "lanczos", "bilinear", "bicubic"])
def test_resize(probe, resample):
    random = np.random.default_rng(resample)
    shapes = EDGES + [random.integers(1, top, 4).tolist() for top in (40, 300) for _ in range(60)]
    for height, width, *size in shapes:
        pixels = random.integers(256, size=(height, width, 3), dtype=np.uint8)
        if random.random() < 0.3:
            pixels = pixels // 128 * 255  # Sharp edges overshoot.
        result = probe.resize(pixels, size, resample)
        assert_array_equal(result, expected(pixels, size, resample), f"from {height} x {width}")


def test_no_pixels(probe):
    for size in ((0, 3), (3, 0), (-1, 2)):
        with pytest.raises(Refused, match="it would have"):
            probe.resize(np.zeros((2, 2, 3), np.uint8), size, 2)


def test_channels(probe):
    for channels in (1, 3, 4):
        pixels = np.random.default_rng(0).integers(256, size=(9, 8, channels), dtype=np.uint8)
        rgb = convert_to_rgb(Image.fromarray(pixels.squeeze()), return_numpy=True)
        assert_array_equal(probe.resize(pixels, (9, 8), 0), rgb)
    with pytest.raises(Refused, match="2 channels"):
        probe.resize(np.zeros((2, 2, 2), np.uint8), (2, 2), 0)
