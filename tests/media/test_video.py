"""Against all the frames, as ffmpeg gives them."""

import os
import signal
import struct
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from media.probe import Refused
from numpy.testing import assert_array_equal

CLIP = "testsrc=d=2:r=15:s=64x48"


@pytest.fixture(scope="module")
def mp4(ffmpeg):
    return ffmpeg(CLIP, "-pix_fmt yuv420p -f mp4")


def all_frames(ffmpeg, file, shape=(48, 64)):
    raw = ffmpeg(file, "-fps_mode passthrough -pix_fmt rgb24 -f rawvideo")
    return np.frombuffer(raw, np.uint8).reshape(-1, *shape, 3)


def with_matrix(file, a, b, c, d):
    at = file.index(b"tkhd") + 44
    return file[:at] + struct.pack(">5i", a << 16, b << 16, 0, c << 16, d << 16) + file[at + 20 :]


@pytest.mark.parametrize(
    "options", ["-f mp4", "-c:v libvpx -live 1 -f webm", "-f avi", "-c:v libx264 -f mpegts"]
)
def test_chosen_frames(probe, ffmpeg, options):
    file = ffmpeg(CLIP, "-pix_fmt yuv420p " + options)
    indices = [0, 7, 7, 8, 20, 29]
    assert_array_equal(probe.video(file, indices), all_frames(ffmpeg, file)[indices])
    assert (probe.facts["frames"], probe.facts["rate"]) == (30, 15)


@pytest.mark.parametrize("matrix", [(0, 1, -1, 0), (0, -1, 1, 0), (-1, 0, 0, -1), (-1, 0, 0, 1)])
def test_rotation(probe, ffmpeg, matrix):
    file = with_matrix(ffmpeg(CLIP, "-pix_fmt yuv444p -f mp4"), *matrix)
    shape = (64, 48) if matrix[1] else (48, 64)
    assert_array_equal(probe.video(file, [3])[0], all_frames(ffmpeg, file, shape)[3])


def test_frames_that_an_edit_hides(probe, ffmpeg, mp4):
    file = ffmpeg(mp4, "-c copy -f mp4", before="-ss 1")
    assert_array_equal(probe.video(file, [0, -1]), all_frames(ffmpeg, mp4)[[15, 29]])
    assert probe.facts["frames"] == 15


def test_packets_that_give_no_frame(probe, ffmpeg):
    whole = ffmpeg(CLIP, "-g 10 -pix_fmt yuv420p -f matroska")
    file = ffmpeg(whole, "-ss 0.3 -c copy -copyinkf -f matroska")
    assert_array_equal(probe.video(file, [0, -1]), all_frames(ffmpeg, file)[[0, -1]])
    assert probe.facts["frames"] == 20


def test_uneven_times(probe, ffmpeg):
    file = ffmpeg(CLIP, "-vf setpts=N*N -fps_mode passthrough -c:v libvpx -f webm")
    assert_array_equal(probe.video(file, range(30)), all_frames(ffmpeg, file))
    assert probe.facts["rate"] == pytest.approx(15 / 29, rel=0.01)


def test_change_of_size(probe, ffmpeg):
    options = "-c:v libx264 -bf 0 -pix_fmt yuv420p -f mpegts"
    second = ffmpeg("color=white:d=1:r=15:s=96x80", "-output_ts_offset 2 " + options)
    file = ffmpeg(ffmpeg(CLIP, options) + second, "-c copy -f matroska")
    frames = probe.video(file, [29, 30, 44])
    assert [frame.min() > 250 for frame in frames] == [False, True, True]


def test_very_many_frames(probe, ffmpeg):
    file = ffmpeg("testsrc=d=35:r=100:s=16x16", "-c:v rawvideo -pix_fmt bgr24 -f avi")
    frames = all_frames(ffmpeg, file, (16, 16))
    for first in (500, 400):
        assert_array_equal(probe.video(file, range(first, 3500)), frames[first:])


def test_limits(probe, mp4):
    probe.video(mp4, [0, 1], frame_pixels=3072, kept_pixels=6144, seconds=2, threads=1)
    for request, message in (
        ({"frame_pixels": 3071}, "it has 64 x 48 pixels, and the limit is 3071"),
        ({"kept_pixels": 6143, "indices": [0, 1]}, "the limit for all is 6143"),
        ({"seconds": 1.9}, "it lasts 2 s, and the limit is 1.9 s"),
        ({"indices": [30]}, "not in order among its 30"),
    ):
        with pytest.raises(Refused, match=message):
            probe.video(mp4, **request)


def test_other_files(probe, ffmpeg, mp4):
    for file, message in (
        (mp4[: len(mp4) // 2], "is damaged"),
        (ffmpeg("sine=d=0.1", "-f mp4"), "has no video"),
        (b"<html>", "an HTML page"),
    ):
        with pytest.raises(Refused, match=message):
            probe.video(file)


def test_lists_open_no_other_file(probe, ffmpeg, tmp_path):
    other = tmp_path / "other.ts"
    other.write_bytes(ffmpeg(CLIP, "-f mpegts"))
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nfile:{other}\n#EXT-X-ENDLIST\n"
    for text in (playlist, f"ffconcat version 1.0\nfile {other}\n"):
        with pytest.raises(Refused, match="unknown format"):
            probe.video(text.encode())


def test_without_ffmpeg(new_probe, mp4, tmp_path):
    with new_probe({"PATH": tmp_path}) as probe, pytest.raises(Refused, match="program ffprobe"):
        probe.video(mp4)


def deafen():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT})


def test_ignored_signals(new_probe, probe, mp4):
    with new_probe(preexec_fn=deafen) as deaf:
        assert_array_equal(deaf.video(mp4, [5]), probe.video(mp4, [5]))
        with pytest.raises(Refused, match="is damaged"):
            deaf.video(mp4[:1000])


@pytest.mark.parametrize("prepare", [None, deafen])
def test_a_program_that_hangs(new_probe, mp4, tmp_path, prepare):
    """It has inherited nothing, and is gone after the deadline."""
    report = tmp_path / "report"
    facts = "os.getpid(), len(os.listdir('/proc/self/fd')), 'HF_TOKEN' in os.environ"
    (tmp_path / "ffprobe").write_text(
        f"#!{sys.executable} -S\nimport os, time\nfacts = {facts}\n"
        f"open('{report}', 'w').write(' '.join(map(str, facts)))\ntime.sleep(60)\n"
    )
    (tmp_path / "ffprobe").chmod(0o755)
    with open(os.devnull) as extra:
        options = {"preexec_fn": prepare, "pass_fds": [extra.fileno()]}
        with new_probe({"PATH": tmp_path, "HF_TOKEN": "x"}, **options) as probe:
            start = time.monotonic()
            with pytest.raises(Refused, match="takes longer than 0.5 s"):
                probe.video(mp4, milliseconds=500)
            assert time.monotonic() - start < 10
            pid, descriptors, has_token = report.read_text().split()
            assert (descriptors, has_token) == ("4", "False")  # One is for the listing.
            assert prepare or not Path("/proc", pid).exists()
