"""Against soundfile, soxr and transformers."""

import contextlib
import io
import struct

import numpy as np
import pytest
import soundfile
import soxr
from media.probe import Refused, mutations
from numpy.testing import assert_allclose, assert_array_equal
from transformers import WhisperFeatureExtractor

LOSSLESS = [("WAV", f"PCM_{bits}") for bits in ("U8", 16, 24, 32)]
LOSSLESS += [("WAV", "FLOAT"), ("WAV", "DOUBLE"), ("WAV", "ULAW"), ("WAVEX", "PCM_24")]
LOSSLESS += [("RF64", "PCM_16"), ("FLAC", "PCM_16"), ("FLAC", "PCM_24")]
LOSSY = [("MP3", "MPEG_LAYER_III"), ("OGG", "VORBIS"), ("OGG", "OPUS")]
TAG = b"ID3\4\0\0\0\0\1\0" + bytes(128)


def sound(frames=24000, channels=1):
    time = np.arange(frames)[:, None]
    tones = 0.4 * np.sin(time * (0.05 + time * 2e-6) * np.linspace(1, 2, channels))
    return (tones + np.random.default_rng(0).normal(0, 0.02, tones.shape)).astype(np.float32)


def saved(samples, kind="WAV", subtype="PCM_16", rate=16000):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=kind)
    return file.getvalue()


def expected(file):
    samples, rate = soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)
    mono = samples.mean(axis=1)
    return mono if rate == 16000 else soxr.resample(mono, rate, 16000)


def without_length(flac):
    return flac[:21] + bytes([flac[21] & 0xF0, 0, 0, 0, 0]) + flac[26:]


@pytest.mark.parametrize("kind, subtype", LOSSLESS)
def test_lossless(probe, kind, subtype):
    for channels in (1, 2, 6):
        file = saved(sound(channels=channels), kind, subtype)
        assert_array_equal(probe.audio(file), expected(file))


@pytest.mark.parametrize("kind, subtype", LOSSY)
def test_lossy(probe, kind, subtype):
    for channels, rate in ((1, 16000), (2, 48000)):
        file = saved(sound(channels=channels), kind, subtype, rate)
        assert_allclose(probe.audio(file, threads=3), expected(file), atol=1e-4)


@pytest.mark.parametrize("rate", [1, 100, 8000, 11025, 22050, 44100, 44101, 48000, 768000])
def test_rates(probe, rate):
    file = saved(sound(min(10 * rate, 70001)), rate=rate)
    assert_allclose(probe.audio(file), expected(file), atol=2e-6)


def test_many_channels(probe):
    file = saved(sound(100, 1000))
    assert_allclose(probe.audio(file), expected(file), atol=1e-6)


def test_unknown_lengths(probe):
    file = saved(sound())
    for whole, data in ((0, 0), (36, 0), (2**32 - 1,) * 2, (2**31 - 1,) * 2, (0, 48000)):
        streamed = b"RIFF" + struct.pack("<I", whole) + file[8:40] + struct.pack("<I", data)
        assert_array_equal(probe.audio(streamed + file[44:]), expected(file))
    flac = saved(sound(), "FLAC")
    assert_array_equal(probe.audio(without_length(flac)), expected(flac))


@pytest.mark.parametrize("kind, subtype", [("FLAC", "PCM_16"), LOSSY[0]])
def test_tags(probe, kind, subtype):
    file = saved(sound(), kind, subtype)
    assert_array_equal(probe.audio(TAG + file + b"TAG" + bytes(125)), probe.audio(file))


def test_mp3_without_a_count(probe, ffmpeg):
    """Its first frames are far larger than the rest, so a guess of the length falls short."""
    file = saved(np.concatenate([sound(8000), np.zeros((72000, 1))]))
    for container in ("mp3 -write_xing 0", "wav"):
        mp3 = ffmpeg(file, f"-c:a libmp3lame -q:a 2 -f {container}")
        assert 80000 <= len(probe.audio(mp3)) < 83000
        assert 78000 <= len(probe.audio(mp3[:-10])) < 83000
    with pytest.raises(Refused, match="longer than the limit of 4 s"):
        probe.audio(mp3, seconds=4)


@pytest.mark.parametrize("options", ["-f ipod", "-c:a libopus -live 1 -f webm", "-f adts"])
def test_containers_of_phones_and_browsers(probe, ffmpeg, options):
    file = ffmpeg(saved(sound(48000, 2), rate=48000), options)
    assert_allclose(probe.audio(file), expected(ffmpeg(file, "-c:a pcm_f32le -f wav")), atol=2e-6)
    with pytest.raises(Refused, match="longer than the limit"):
        probe.audio(file, seconds=0.5)


def test_faults_that_need_ffmpeg(probe, new_probe, ffmpeg, tmp_path):
    silent = ffmpeg("testsrc=d=0.1:s=32x32", "-f mp4")
    with pytest.raises(Refused, match="the MP4 file is damaged, or has no sound"):
        probe.audio(silent)
    with new_probe({"PATH": tmp_path}) as bare, pytest.raises(Refused, match="program ffmpeg"):
        bare.audio(silent)


def test_limit_of_duration(probe):
    for kind, subtype in [("WAV", "PCM_16"), ("FLAC", "PCM_16"), *LOSSY]:
        file = saved(sound(), kind, subtype)
        assert len(probe.audio(file, seconds=1.5)) == 24000
        with pytest.raises(Refused, match="^it lasts 1.5 s, and the limit is 1.4 s$"):
            probe.audio(file, seconds=1.4)
    with pytest.raises(Refused, match="it lasts 24000 s"):
        probe.audio(saved(sound(), rate=1))
    with pytest.raises(Refused, match="longer than the limit of 1 s"):
        probe.audio(without_length(saved(sound(), "FLAC")), seconds=1)
    with pytest.raises(Refused, match="too long for 8 channels at 640000 Hz"):
        probe.audio(saved(np.zeros((60000, 8)), "FLAC", rate=640000), seconds=0.1)


def test_faults(probe):
    cases = [(saved(sound(0)), "is empty"), (b"", "is empty"), (b"heron", "unknown format")]
    cases += [(saved(sound(1), rate=96000), "is empty"), (saved(sound())[:30], "WAV file")]
    cases += [(saved(sound(), "FLAC")[:9000], "FLAC file"), (TAG + b"heron" * 99, "MP3 file")]
    cases += [(saved(sound(), rate=10**9), "claims 1 channels at 1000000000 Hz")]
    for value in (np.nan, np.inf, -np.inf, 3e38):
        cases += [(saved(np.array([0, value, 0]), subtype="FLOAT"), "not a number")]
    for file, message in cases:
        with pytest.raises(Refused, match=message):
            probe.audio(file, threads=3)


def test_mutations(probe):
    kinds = [("WAV", "PCM_16"), ("WAVEX", "FLOAT"), ("WAV", "MS_ADPCM"), ("FLAC", "PCM_16"), *LOSSY]
    for seed, (kind, subtype) in enumerate(kinds):
        for mutant in mutations(saved(sound(3000, 2), kind, subtype), seed, 150):
            with contextlib.suppress(Refused):
                assert np.isfinite(probe.audio(mutant, seconds=5)).all()


def features(samples, bands=80, rate=16000, window=400, hop=160):
    extractor = WhisperFeatureExtractor(bands, rate, hop, n_fft=window)
    options = {"sampling_rate": rate, "padding": False, "truncation": False}
    return extractor(samples, **options).input_features[0].T


@pytest.mark.parametrize("bands", [80, 128])
def test_log_mel(probe, bands):
    padded = np.concatenate([sound(30001)[:, 0], np.zeros(449999, np.float32)])
    tone = np.sin(np.arange(8000, dtype=np.float32) / 4)
    for samples in (padded, tone, padded[:201], padded[:1119], padded[-999:], tone * 1e-5):
        assert_allclose(probe.mel(samples, bands), features(samples, bands), atol=1e-4)


def test_log_mel_with_other_settings(probe):
    samples = sound()[:, 0]
    for settings in ((64, 24000, 512, 200), (40, 16000, 462, 100)):
        assert_allclose(probe.mel(samples, *settings), features(samples, *settings), atol=1e-4)
    for length in (0, 1, 159, 160, 200):  # Too short for PyTorch to reflect.
        assert np.isfinite(probe.mel(samples[:length])).sum() == length // 160 * 80
    with pytest.raises(Refused, match="must be positive"):
        probe.mel(samples, hop=0)
