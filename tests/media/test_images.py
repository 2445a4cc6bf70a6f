"""Decoding, against Pillow and transformers."""

import contextlib
import io
import struct
import zlib

import numpy as np
import pytest
from media.probe import Refused, mutations
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps, PngImagePlugin
from transformers.image_transforms import convert_to_rgb

FORMATS = ["JPEG", "PNG", "WEBP"]
GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
ADAM7 += [(1, 0, 2, 1)]


def picture(mode="RGB", size=(83, 45), seed=0):
    coarse = np.random.default_rng(seed).bytes(20 * 12 * len(mode))
    return Image.frombytes(mode, (20, 12), coarse).resize(size)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def check(probe, file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    assert_array_equal(probe.image(file), convert_to_rgb(image, return_numpy=True))


def exif(orientation, order="<"):
    entries = struct.pack(order + "IHHHIHHI", 8, 1, 0x112, 3, 1, orientation, 0, 0)
    return b"Exif\0\0" + (b"II*\0" if order == "<" else b"MM\0*") + entries


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png(values, kind, depth=8, interlaced=False, before=b"", after=b"", surplus=b""):
    """Pillow writes only a few kinds."""
    lines = b""
    for top, left, down, right in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for row in values[top::down, left::right]:
            bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
            lines += b"\0" + np.packbits(bits).tobytes()
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], depth, kind, 0, 0, interlaced)
    data = chunk(b"IDAT", zlib.compress(lines + surplus))
    ending = after + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before + data + ending


def samples(kind, depth=8):
    return np.random.default_rng(depth).integers(2**depth, size=(13, 19, CHANNELS[kind]))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg(probe, mode, progressive):
    for subsampling in (0, 1, 2):
        for size in ((83, 45), (1, 1), (2, 17)):
            options = {"progressive": progressive, "subsampling": subsampling}
            check(probe, saved(picture(mode, size), "JPEG", **options))


def test_jpeg_colour_spaces(probe):
    check(probe, saved(picture(), "JPEG", keep_rgb=True))
    inks = saved(picture("CMYK"), "JPEG")
    transform = inks.index(b"Adobe") + 11
    check(probe, inks[:transform] + b"\2" + inks[transform + 1 :])  # YCCK
    check(probe, inks.replace(b"Adobe", b"Other"))


def test_harmless_oddities_of_jpeg(probe):
    file = saved(picture(), "JPEG", restart_marker_rows=1)
    for odd in (
        file.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1),
        file[:-2] + bytes(40) + file[-2:],
        file + b"a trailer",
        file.replace(b"JFIF\0\1", b"JFIF\0\2"),
        file.replace(b"\x11\0\x3f\0", b"\x11\0\0\0", 1),  # No range of coefficients.
        file[:2] + b"\xff\xe1\0\3x" * 100_000 + file[2:],
    ):
        assert odd != file
        assert_array_equal(probe.image(odd), probe.image(file))
    check(probe, saved(picture(), "MPO", save_all=True, append_images=[picture(seed=1)]))


def test_damaged_jpeg(probe):
    file = saved(picture(), "JPEG")
    with pytest.raises(Refused, match="the JPEG file is damaged"):
        probe.image(file[:-300] + file[-2:])
    file = saved(picture("L"), "JPEG", progressive=True)
    start = file.index(b"\xff\xda")
    scan = bytearray(file[start : file.index(b"\xff\xc4", start)])
    scan[9] = 0  # With all its bits, it may be repeated.
    with pytest.raises(Refused, match="more than 100 scans"):
        probe.image(file[:start] + scan * 200 + file[-2:])


@pytest.mark.parametrize("interlaced", [False, True])
def test_png(probe, interlaced):
    gamma = chunk(b"gAMA", struct.pack(">I", 100_000))
    for kind in (RGB, GREY_ALPHA, RGBA):
        for depth in (8, 16):
            check(probe, png(samples(kind, depth), kind, depth, interlaced, gamma))
    for depth in (1, 2, 4, 8):
        check(probe, png(samples(GREY, depth), GREY, depth, interlaced))
        noise = np.random.default_rng(0).bytes
        palette = chunk(b"PLTE", noise(3 * 2**depth))
        for alpha in (b"", chunk(b"tRNS", b"\xff\0"), chunk(b"tRNS", noise(2**depth - 1))):
            check(probe, png(samples(PALETTE, depth), PALETTE, depth, interlaced, palette + alpha))


@pytest.mark.parametrize("kind, depth", [(GREY, 1), (GREY, 4), (GREY, 8), (RGB, 8), (RGB, 16)])
def test_transparent_colour(probe, kind, depth):
    values = samples(kind, depth)
    values[0, 0] = 0 if depth == 1 else 5
    file = png(values, kind, depth, before=chunk(b"tRNS", values[0, 0].astype(">u2").tobytes()))
    opaque = probe.image(png(values, kind, depth))
    is_clear = (values == values[0, 0]).all(axis=2, keepdims=True)
    assert_array_equal(probe.image(file), np.where(is_clear, 255, opaque))
    if depth in (
        1,
        8,
    ):  # At other depths Pillow compares the colour with pixels that it has scaled.
        check(probe, file)


def test_16_bit_grey_is_scaled(probe):
    values = samples(GREY, 16)
    assert_array_equal(probe.image(png(values, GREY, 16)), (values >> 8).repeat(3, axis=2))


def test_every_value_under_every_alpha(probe):
    values = np.stack(np.meshgrid(range(256), range(256)), axis=2).astype(np.uint8)
    check(probe, saved(Image.fromarray(values), "PNG"))


def test_png_does_not_inflate_without_bound(probe):
    values = samples(RGB)
    text = chunk(b"zTXt", b"note\0\0" + zlib.compress(bytes(20 << 20)))
    large = chunk(b"prVt", bytes(3 << 20)) + chunk(b"tEXt", b"note\0" + b"x" * (3 << 20))
    assert_array_equal(probe.image(png(values, RGB, before=large + text * 200)), values)
    assert_array_equal(probe.image(png(values, RGB, surplus=bytes(100))), values)
    with pytest.raises(Refused, match="more data than pixels"):
        probe.image(png(values, RGB, surplus=np.random.default_rng(0).bytes(1 << 20)))


def test_damaged_png(probe):
    file = bytearray(png(samples(RGB), RGB))
    file[-100] ^= 1
    with pytest.raises(Refused, match="the PNG file is damaged"):
        probe.image(bytes(file))


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize("lossless", [False, True])
def test_webp(probe, mode, lossless):
    check(probe, saved(picture(mode), "WEBP", lossless=lossless))
    animation = {"save_all": True, "append_images": [picture(mode, seed=1)]}
    check(probe, saved(picture(mode), "WEBP", lossless=lossless, **animation))


@pytest.mark.parametrize("kind", FORMATS)
def test_orientation(probe, kind):
    for orientation in range(10):
        for order in "<>":
            check(probe, saved(picture(), kind, exif=exif(orientation, order)))
    for broken in (exif(6)[:15], b"Exif\0\0II*\0\xff\xff\xff\xff", b"Exif\0\0junk"):
        assert probe.image(saved(picture(), kind, exif=broken)).shape == (45, 83, 3)


def test_orientation_in_other_places(probe):
    xmp = '<rdf:Description tiff:Orientation="6"/>'
    for kind in ("JPEG", "WEBP"):
        check(probe, saved(picture(), kind, xmp=xmp.encode()))
        check(probe, saved(picture(), kind, xmp=xmp.encode(), exif=exif(3)))
    profile = f"\nexif\n32\n{exif(8).hex()[:20]}\n{exif(8).hex()[20:]}\n"
    for key, text in (("XML:com.adobe.xmp", xmp), ("Raw profile type exif", profile)):
        texts = PngImagePlugin.PngInfo()
        texts.add_itxt(key, text, zip=True)
        check(probe, saved(picture(), "PNG", pnginfo=texts))
    check(probe, png(samples(RGB), RGB, after=chunk(b"eXIf", exif(6)[6:])))


@pytest.mark.parametrize("kind", FORMATS)
def test_every_cut_is_refused(probe, kind):
    file = saved(picture(size=(24, 16)), kind)
    for length in range(12, len(file)):
        with pytest.raises(Refused, match="cut short"):
            probe.image(file[:length])


@pytest.mark.parametrize("kind", FORMATS)
def test_limit_of_pixels(probe, kind):
    file = saved(picture(), kind)
    probe.image(file, max_pixels=83 * 45, threads=3)
    with pytest.raises(Refused, match="^it has 83 x 45 pixels, and the limit is 3734$"):
        probe.image(file[:-20], max_pixels=83 * 45 - 1)


def test_extreme_shapes(probe):
    file = png(samples(RGB), RGB)
    for size, message in (((2**31 - 1,) * 2, "limit is"), ((1, 10**6), "limit for a side")):
        header = chunk(b"IHDR", struct.pack(">II", *size) + file[24:29])
        with pytest.raises(Refused, match=message):
            probe.image(file[:8] + header + file[33:])


def test_other_formats_are_named(probe):
    files = {kind: saved(picture(), kind) for kind in ("GIF", "BMP", "TIFF", "AVIF", "PDF")}
    files["HEIC"] = b"\0\0\0\x18ftypheic\0\0\0\0"
    files["SVG"] = b'<?xml version="1.0"?>\n<svg/>'
    files["HTML"] = b"\n<!DOCTYPE html><svg/>"
    for name, file in (files | {"empty": b"", "unknown": b"heron"}).items():
        with pytest.raises(Refused, match=f"^it is .*{name}.*are JPEG, PNG and WebP$"):
            probe.image(file)


def test_mutations(probe):
    files = [saved(picture(), kind, exif=exif(6)) for kind in FORMATS]
    files += [saved(picture("CMYK"), "JPEG", progressive=True), saved(picture("RGBA"), "WEBP")]
    for seed, file in enumerate(files):
        for mutant in mutations(file, seed, 300):
            with contextlib.suppress(Refused):
                probe.image(mutant, max_pixels=1 << 18)
