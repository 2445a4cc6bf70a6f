"""Images, videos and recordings, in the forms that callers have them in.

Neither Pillow nor numpy is imported unless the caller has given one of its objects.
"""

import base64
import io
import struct
from collections.abc import Mapping
from typing import Any

from quire._core.loading import native
from quire._core.values import to_json


def _is_pillow(value: Any) -> bool:
    return hasattr(value, "getbands") and hasattr(value, "convert")


def _in_colour(image: Any) -> Any:
    if image.mode.startswith("I;16"):  # Pillow would clip it.
        image = image.convert("I").point(lambda value: value / 257 + 0.5).convert("L")
    is_clear = "A" in image.getbands() or image.info.get("transparency") is not None
    return image.convert("RGBA" if is_clear else "RGB")


def _as_array(value: Any, field: str) -> Any:
    import numpy

    if not hasattr(value, "shape") and not isinstance(value, list):
        raise TypeError(f"{field} cannot be a {type(value).__name__}.")
    return numpy.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _add_url_or_file(held: Any, source: str | bytes | bytearray) -> None:
    if isinstance(source, str):
        held.add_url(source)
    else:
        held.add_file(bytes(source))


def _add_image(held: Any, image: Any, field: str) -> None:
    if isinstance(image, str | bytes | bytearray):
        _add_url_or_file(held, image)
    elif _is_pillow(image):
        image = _in_colour(image)
        held.add_pixels(image.tobytes(), image.height, image.width, len(image.mode))
    else:
        array = _as_array(image, field)
        if array.dtype != "uint8" or array.ndim not in (2, 3):
            raise ValueError(f"{field} must have 2 or 3 dimensions, and the type uint8.")
        if array.ndim == 2:
            array = array[..., None]
        elif array.shape[0] in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
            array = array.transpose(1, 2, 0)
        held.add_pixels(array.tobytes(), *array.shape)


def _add_video(held: Any, video: Any, field: str) -> None:
    if isinstance(video, str | bytes | bytearray):
        _add_url_or_file(held, video)
        return
    frames, facts = video if isinstance(video, tuple) and len(video) == 2 else (video, None)
    if not isinstance(facts, Mapping | None):
        frames, facts = video, None
    facts = facts or {}
    if facts.get("do_sample_frames"):
        raise ValueError(f"{field} cannot have do_sample_frames: give the frames to use.")
    indices = facts.get("frames_indices")
    indices = [] if indices is None else [int(index) for index in indices]
    held.set_timing(facts.get("fps"), indices, facts.get("total_num_frames"))
    for frame in frames if isinstance(frames, list | tuple) else _as_array(frames, field):
        _add_image(held, frame, field)


def _add_audio(held: Any, audio: Any, field: str) -> None:
    if isinstance(audio, str | bytes | bytearray):
        _add_url_or_file(held, audio)
        return
    samples, rate = audio if isinstance(audio, tuple) else (audio, 16000)
    array = _as_array(samples, field)
    if array.dtype.kind != "f" or array.ndim not in (1, 2) or not 0 < rate < 2**28:
        raise ValueError(f"{field} must be floats in 1 or 2 dimensions, with a positive rate.")
    if array.ndim == 2:
        array = array.mean(axis=int(array.shape[1] < array.shape[0]))
    data = array.astype("<f4").tobytes()
    form = struct.pack("<IHHIIHH", 16, 3, 1, int(rate), 4 * int(rate), 4, 32)
    wave = b"WAVEfmt " + form + b"data" + struct.pack("<I", len(data)) + data
    held.add_file(b"RIFF" + struct.pack("<I", len(wave)) + wave)


def _is_frame(value: Any) -> bool:
    return _is_pillow(value) or len(getattr(value, "shape", ())) in (2, 3)


def _each(kind: str, given: Any) -> list[Any]:
    """One, or several."""
    if given is None:
        return []
    if not isinstance(given, list):
        is_batch = len(getattr(given, "shape", ())) == {"image": 4, "video": 5}.get(kind)
        return list(given) if is_batch else [given]
    is_one = given and (_is_frame(given[0]) if kind == "video" else isinstance(given[0], float))
    return [given] if is_one else given


def read_attachments(data: Any, changes: Any) -> Any:
    """vLLM's `multi_modal_data` and `mm_processor_kwargs`."""
    for name, value in ("multi_modal_data", data), ("mm_processor_kwargs", changes):
        if not isinstance(value, Mapping | None):
            raise TypeError(f"{name} must be a dict; got {type(value).__name__}.")
    held = native.Attachments(to_json(changes) if changes else "{}")
    adders = {"image": _add_image, "video": _add_video, "audio": _add_audio}
    for kind, given in (data or {}).items():
        if kind not in adders:
            raise ValueError(f"multi_modal_data takes image, video and audio; got {kind}.")
        for index, one in enumerate(_each(kind, given)):
            field = f"multi_modal_data.{kind}[{index}]"
            held.begin(kind, field)
            adders[kind](held, one, field)
    return held


def _with_url(part: Any) -> Any:
    image = part.get("image_pil", part.get("image")) if isinstance(part, Mapping) else None
    if not _is_pillow(image):
        return part
    file = io.BytesIO()
    _in_colour(image).save(file, "PNG", compress_level=1, exif=b"")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    return {"type": "image_url", "image_url": {"url": url}}


def with_urls(messages: Any) -> Any:
    """A conversation whose Pillow images have become data URLs."""
    if not isinstance(messages, list | tuple):
        return messages
    return [
        {**one, "content": [_with_url(part) for part in one["content"]]}
        if isinstance(one, Mapping) and isinstance(one.get("content"), list)
        else one
        for one in messages
    ]
