"""multi_modal_data, against transformers."""

import numpy
import pytest
import torch
from support.accuracy import HAS_GPU, Oracle, compare
from support.checkpoints import write_model
from support.vision import IDS, SIGHTS, SeeingOracle, file_of, image_part, picture, user
from tokenizers import Tokenizer
from transformers import AutoModelForSpeechSeq2Seq, WhisperConfig, WhisperFeatureExtractor

IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"
VIDEO = IMAGE.replace("image", "video")


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    return SeeingOracle(SIGHTS["qwen3-vl"].write(tmp_path_factory.mktemp("seeing")))


@pytest.fixture(scope="module")
def seer(oracle, settings):
    from quire import LLM

    return LLM(oracle.folder, **settings, limit_mm_per_prompt={"image": 2})


def scored(banned=()):
    from quire import SamplingParams

    own = {"logprobs": 10, "prompt_logprobs": 10, "logit_bias": dict.fromkeys(banned, -100)}
    return SamplingParams(max_tokens=32, seed=1, ignore_eos=True, **own)


def as_answer(result):
    choice = result.outputs[0]
    return {
        "tokens": [f"token_id:{t}" for t in [*result.prompt_token_ids, *choice.token_ids]],
        "top_logprobs": [
            {f"token_id:{token}": one.logprob for token, one in (entry or {}).items()}
            for entry in [*result.prompt_logprobs, *choice.logprobs]
        ],
    }


def test_an_image_in_every_form(seer, oracle):
    image = picture(70, 110)
    prompt = oracle.look([user(image_part(file_of(image)), "Why?")])
    text = f"<s><|turn|>user\n{IMAGE}Why?</s><|turn|>assistant\n"
    array = numpy.asarray(image)
    forms = [image, [image], array, torch.tensor(array).permute(2, 0, 1), file_of(image)]
    prompts = [{"prompt": text, "multi_modal_data": {"image": one}} for one in forms]
    ids = seer.get_tokenizer().encode(text)
    prompts.append({"prompt_token_ids": ids, "multi_modal_data": {"image": image}})
    params = scored(IDS.values())
    results = seer.generate(prompts, params, use_tqdm=False)
    results += seer.chat([user({"type": "image_pil", "image_pil": image}, "Why?")], params, False)
    answers = [as_answer(one) for one in results]
    assert answers == answers[:1] * len(answers)
    compare(oracle, "float32", [prompt], answers[:1])


def test_a_video_with_its_timing(seer, oracle):
    frames = numpy.stack([picture(64, 96, seed) for seed in range(4)])
    facts = {"fps": 25.0, "total_num_frames": 100, "frames_indices": [0, 33, 66, 99]}
    prompt = oracle.look(
        [user({"type": "video"})], [frames], video_metadata=[facts], do_sample_frames=False
    )
    text = f"<s><|turn|>user\n{VIDEO}</s><|turn|>assistant\n"
    given = {"prompt": text, "multi_modal_data": {"video": (frames, facts)}}
    (result,) = seer.generate(given, scored(IDS.values()), use_tqdm=False)
    compare(oracle, "float32", [prompt], [as_answer(result)])


@pytest.mark.parametrize(
    ("text", "data", "words"),
    [
        ("a", {"image": picture(9, 9)}, "0 of the placeholder"),
        (IMAGE * 3, {"image": [picture(9, 9)] * 3}, "At most 2"),
        (IMAGE, {"image": numpy.zeros((9, 9, 3))}, "uint8"),
        (IMAGE, {"image": numpy.zeros((9, 9, 2), "uint8")}, "channels"),
        (IMAGE, {"image": b"none"}, r"multi_modal_data.image\[0\] cannot be used"),
        (IMAGE, {"smell": 1}, "smell"),
    ],
)
def test_refusals(seer, text, data, words):
    with pytest.raises(ValueError, match=words):
        seer.generate({"prompt": text, "multi_modal_data": data}, use_tqdm=False)


WHISPER_TOKENS = ["endoftext", "startoftranscript", "en", "translate", "transcribe", "startofprev"]
WHISPER_TOKENS += ["nospeech", "notimestamps"]


class HearingOracle(Oracle):
    features = None

    @torch.no_grad()
    def logprobs(self, tokens):
        ids = torch.tensor([tokens], device=self.device)
        return [
            model(self.features.to(self.device, model.dtype), decoder_input_ids=ids)
            .logits[0]
            .float()
            .log_softmax(-1)
            .cpu()
            for model in self.models
        ]


@pytest.mark.parametrize("target", ["float32", "cpu", *(["cuda"] if HAS_GPU else [])])
def test_whisper_with_random_weights(tmp_path, settings, target):
    from quire import LLM

    sizes = {"d_model": 144, "encoder_attention_heads": 2, "decoder_attention_heads": 3}
    sizes |= {
        "encoder_layers": 2,
        "decoder_layers": 3,
        "encoder_ffn_dim": 168,
        "decoder_ffn_dim": 200,
    }
    ids = {"vocab_size": 523, "pad_token_id": 300, "bos_token_id": 300, "eos_token_id": 300}
    config = WhisperConfig(**sizes, **ids, decoder_start_token_id=301, begin_suppress_tokens=None)
    write_model(tmp_path, config, AutoModelForSpeechSeq2Seq)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokenizer.add_special_tokens([f"<|{name}|>" for name in WHISPER_TOKENS])
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    oracle = HearingOracle(tmp_path, AutoModelForSpeechSeq2Seq)
    own = {} if target == "float32" else {"device": target, "dtype": "bfloat16"}
    llm = LLM(tmp_path, **(settings | own))
    rng = numpy.random.default_rng(0)
    sounds = [rng.normal(0, 0.1, 16000 * seconds).astype("float32") for seconds in (30, 3, 11)]
    prompts = oracle.random_prompts(3, 2, 150)
    given = [
        {"prompt_token_ids": prompt, "multi_modal_data": {"audio": (sound, 16000)}}
        for prompt, sound in zip(prompts, sounds, strict=True)
    ]
    results = llm.generate(given, scored(), use_tqdm=False)
    for prompt, sound, result in zip(prompts, sounds, results, strict=True):
        extracted = WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="pt")
        oracle.features = extracted.input_features
        compare(oracle, target, [prompt], [as_answer(result)])
    with pytest.raises(ValueError, match="needs audio"):
        llm.generate("a", use_tqdm=False)

    llm.sleep()
    llm.update_weights(oracle.models[0].state_dict())
    llm.wake_up()
    compare(
        oracle,
        target,
        prompts[-1:],
        [as_answer(llm.generate(given[-1], scored(), use_tqdm=False)[0])],
    )
