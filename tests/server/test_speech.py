"""Whisper through the official client, against transformers."""

import io
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import soundfile
import soxr
from support.ranks import metric
from support.server import serve
from support.speech import SENTENCES, Listener, download, samples_of, speak
from support.vision import data_url

NAME = "openai/whisper-base"
ROUTE = "/v1/audio/transcriptions"


@pytest.fixture(scope="module")
def folder():
    return download(NAME)


@pytest.fixture(scope="module")
def listener(folder):
    return Listener(folder)


@pytest.fixture(scope="module")
def whisper(build_dir, folder):
    env = {"VLLM_MAX_AUDIO_DECODE_DURATION_S": "100", "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB": "4"}
    with serve(
        build_dir, folder, "--device", "cpu", "--served-model-name", NAME, env=env
    ) as server:
        yield server


@pytest.fixture(scope="module")
def short():
    return speak(" ".join(SENTENCES[:3]))


def transcribe(server, file, **options):
    return server.client.audio.transcriptions.create(model=NAME, file=("a.wav", file), **options)


def times_of(reply):
    return [(round(one.start, 2), round(one.end, 2), one.text) for one in reply.segments]


def within(segments, seconds):
    return [(start, min(end, round(seconds, 2)), text) for start, end, text in segments]


def encoded(server):
    return metric(server, "mm_cache_queries_total")[0] - metric(server, "mm_cache_hits_total")[0]


def test_real_model_gives_the_transcript_of_transformers(whisper, listener, short):
    before = encoded(whisper)
    reply = transcribe(whisper, short)
    assert reply.text == listener.text(short)
    assert "water to the station" in reply.text
    assert reply.usage.seconds == len(samples_of(short)) // 16000 + 1
    assert encoded(whisper) <= before + 1  # Detecting the language shares its run.
    assert transcribe(whisper, short, response_format="text", language="en") == reply.text + "\n"
    prompt = "Notes on the Heron, in CAPITALS."
    assert transcribe(whisper, short, prompt=prompt).text == listener.text(short, prompt=prompt)

    events = list(transcribe(whisper, short, stream=True))
    assert len(events) > 20
    assert "".join(event.delta for event in events[:-1]) == events[-1].text == reply.text
    assert "".join(event.choices[0]["delta"]["content"] for event in events) == reply.text


def test_real_model_gives_times(whisper, listener, short):
    reply = transcribe(
        whisper, short, response_format="verbose_json", timestamp_granularities=["segment"]
    )
    assert times_of(reply) == within(listener.segments(short), reply.duration)
    assert reply.language == "en"
    for one in reply.segments:
        assert -1 < one.avg_logprob < 0 < one.no_speech_prob < 0.5 < one.compression_ratio < 2
    cues = re.findall(
        r"(\d+)\n00:00:(\d\d),(\d{3}) --> \S+\n(.+)\n\n",
        transcribe(whisper, short, response_format="srt"),
    )
    assert [(float(f"{s}.{ms}"), text) for _, s, ms, text in cues] == [
        (start, text.strip()) for start, _, text in times_of(reply)
    ]
    assert transcribe(whisper, short, response_format="vtt").startswith(
        "WEBVTT\n\n00:00:00.000 -->"
    )


def test_real_model_takes_a_long_recording(whisper, listener):
    file = speak(" ".join(SENTENCES + SENTENCES[::-1][1:]))
    reply = transcribe(whisper, file, response_format="verbose_json")
    assert reply.duration > 40
    assert times_of(reply) == within(listener.segments(file), reply.duration)
    assert reply.text == "".join(one.text for one in reply.segments).strip()
    assert "".join(e.delta for e in list(transcribe(whisper, file, stream=True))[:-1]) == reply.text


def test_real_model_detects_the_language_and_translates(whisper, listener):
    file = speak(
        "Guten Morgen. Das Wetter ist heute sehr schön, und die Kinder gehen in die Schule.", "de"
    )
    assert transcribe(whisper, file, response_format="verbose_json").language == "de"
    assert transcribe(whisper, file).text == listener.text(file)
    english = whisper.client.audio.translations.create(model=NAME, file=("a.wav", file))
    assert english.text == listener.text(file, task="translate")


def test_real_model_batches_recordings_of_any_format(whisper):
    def as_file(sentence, rate, **form):
        samples = soxr.resample(samples_of(speak(sentence)), 16000, rate)
        file = io.BytesIO()
        soundfile.write(file, samples[:, None].repeat(2, axis=1), rate, **form)
        return file.getvalue()

    forms = [(44100, "FLAC"), (48000, "MP3"), (32000, "OGG")]
    files = [as_file(SENTENCES[2], rate, format=name) for rate, name in forms]
    alone = [transcribe(whisper, file).text for file in files]
    assert all("water to the station" in text for text in alone)

    def steps():
        return metric(whisper, "iteration_tokens_total_count")[0]

    before = steps(), metric(whisper, "generation_tokens_total")[0]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda file: transcribe(whisper, file).text, files * 2)) == alone * 2
    assert steps() - before[0] < (metric(whisper, "generation_tokens_total")[0] - before[1]) / 2


def silence(seconds, rate, form="FLAC"):
    file = io.BytesIO()
    soundfile.write(file, [0.0] * (seconds * rate), rate, format=form)
    return file.getvalue()


@pytest.mark.parametrize(
    ("file", "options", "words"),
    [
        (b"Not a recording.", {}, "file cannot be used"),
        (b"", {}, "file cannot be used"),
        (silence(101, 1000), {}, "100"),
        (bytes(5 << 20), {}, "the limit is 4194304"),
        (silence(1, 8000), {"language": "xx"}, "knows only af, am"),
        (silence(1, 8000), {"temperature": 3}, "temperature"),
        (silence(1, 8000), {"prompt": "<|translate|>"}, "special tokens"),
        (silence(1, 8000), {"timestamp_granularities": ["word"]}, "timestamp_granularities"),
        (silence(1, 8000), {"include": ["logprobs"]}, "include"),
        (silence(1, 8000), {"stream": True, "response_format": "srt"}, "stream"),
    ],
    ids=range(10),
)
def test_refusals(whisper, file, options, words):
    with pytest.raises(openai.BadRequestError, match=words):
        transcribe(whisper, file, **options)


def test_damaged_forms_and_other_routes(whisper):
    whole = (
        b'--b\r\nContent-Disposition: form-data; filename="a;name=b"; name=file\r\n\r\nx\r\n--b--'
    )
    headers = {"Content-Type": 'multipart/form-data; boundary="b"'}
    for end in range(len(whole) + 1):
        reply = whisper.http.post(whisper.url + ROUTE, content=whole[:end], headers=headers)
        assert reply.status_code == 400
        assert ("file cannot be used" in reply.text) == (end == len(whole))
    assert "file is required" in whisper.post(ROUTE).text
    assert whisper.post("/v1/completions", prompt="a").status_code == 404
    assert "multipart/form-data" in json.dumps(whisper.get("/openapi.json").json()["paths"][ROUTE])


def test_real_model_in_a_batch_file(build_dir, folder, tmp_path):
    body = {"file_url": data_url(speak(SENTENCES[2]), "audio/wav"), "language": "en"}
    line = {"custom_id": "a", "method": "POST", "url": ROUTE, "body": body}
    other = line | {"custom_id": "b", "body": body | {"response_format": "srt"}}
    (tmp_path / "in").write_text(f"{json.dumps(line)}\n{json.dumps(other)}")
    files = ["-i", tmp_path / "in", "-o", tmp_path / "out"]
    subprocess.run(
        [build_dir / "quire", "run-batch", "--model", folder, "--device", "cpu", *files], check=True
    )
    results = (tmp_path / "out").read_text().splitlines()
    as_json, as_cues = (json.loads(one)["response"]["body"] for one in results)
    assert "water to the station" in as_json["text"]
    assert as_cues.startswith("1\n00:00:00,000 --> ")
