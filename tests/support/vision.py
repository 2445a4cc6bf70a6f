"""A small random model of each family that sees, with its processor, and pictures to show it."""

import base64
import io
from dataclasses import dataclass, replace

import numpy
import torch
import transformers as hf
from PIL import Image, ImageOps
from support.accuracy import Oracle
from support.families import CASES, Case

# They follow the small tokenizer's own.
TOKENS = [
    *["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"],
    *["<image>", "<start_of_image>", "<end_of_image>", "<fake_token_around_image>"],
    *["<end_of_utterance>", "<global-img>"],
]
IDS = {token: 300 + index for index, token in enumerate(TOKENS)}
MEDIA_IDS = tuple(IDS.values())

VIT = {
    "hidden_size": 144,
    "intermediate_size": 172,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "patch_size": 7,
    "image_size": 84,
}
QWEN_TOWER = {"depth": 3, "hidden_size": 160, "intermediate_size": 172, "num_heads": 2}
QWEN_TOWER |= {"out_hidden_size": 168}
QWEN_IDS = {
    "vision_start_token_id": IDS["<|vision_start|>"],
    "vision_end_token_id": IDS["<|vision_end|>"],
    "image_token_id": IDS["<|image_pad|>"],
    "video_token_id": IDS["<|video_pad|>"],
}


def template(image, video=""):
    return (
        "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n"
        "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
        f"{{% if p.type == 'image' %}}{image}{{% elif p.type == 'video' %}}{video}"
        "{% else %}{{ p.text }}{% endif %}{% endfor %}{% endif %}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
    )


def qwen(processor, video_processor, patch):
    def make(tokenizer):
        own = {"patch_size": patch, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.2, 0.25]}
        return getattr(hf, processor)(
            hf.Qwen2VLImageProcessor(size={"shortest_edge": 3136, "longest_edge": 200_000}, **own),
            tokenizer,
            getattr(hf, video_processor)(
                size={"shortest_edge": 4096, "longest_edge": 99_000}, **own
            ),
            chat_template=template(
                "<|vision_start|><|image_pad|><|vision_end|>",
                "<|vision_start|><|video_pad|><|vision_end|>",
            ),
        )

    return make


def llava(image_processor, **settings):
    return lambda tokenizer: hf.LlavaProcessor(
        image_processor(), tokenizer, 7, chat_template=template("<image>\n"), **settings
    )


def gemma3(tokenizer):
    images = hf.Gemma3ImageProcessor(size={"height": 84, "width": 84})
    return hf.Gemma3Processor(images, tokenizer, template("<start_of_image>"), 36)


def smolvlm(tokenizer):
    images = hf.Idefics3ImageProcessor(
        size={"longest_edge": 250}, max_image_size={"longest_edge": 84}
    )
    return hf.Idefics3Processor(images, tokenizer, 16, template("<image>"))


def smolvlm2(tokenizer):
    sizes = {"size": {"longest_edge": 250}, "max_image_size": {"longest_edge": 84}}
    images, videos = hf.SmolVLMImageProcessor(**sizes), hf.SmolVLMVideoProcessor(**sizes)
    return hf.SmolVLMProcessor(images, tokenizer, videos, 16, template("<image>"))


@dataclass
class Sight:
    case: Case
    processor: object  # Takes the tokenizer.

    def write(self, folder):
        self.case.write(folder)
        tokenizer = load_tokenizer(folder, self.processor is gemma3)
        self.processor(tokenizer).save_pretrained(folder)
        return folder


def load_tokenizer(folder, names_tokens):
    from tokenizers import Tokenizer

    inner = Tokenizer.from_file(str(folder / "tokenizer.json"))
    inner.add_special_tokens(TOKENS)
    names = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image>",
    }
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        **(names if names_tokens else {}),
    )


def wrapped(text, kind, vision, config=None, **rest):
    case = CASES[text]
    return replace(
        case, config=case.config | (config or {}), wrapper=(kind, {"vision_config": vision, **rest})
    )


def sections(text, sizes):
    rope = CASES[text].config.get("rope_parameters", {"rope_type": "default", "rope_theta": 1e4})
    return {"rope_parameters": rope | {"mrope_section": sizes}}


CLIP = VIT | {"model_type": "clip_vision_model"}
SIGLIP = VIT | {"model_type": "siglip_vision_model", "vision_use_head": False}
SQUARE = {"height": 84, "width": 84}
THIRD_TOWER = QWEN_TOWER | {"num_position_embeddings": 49}

SIGHTS = {
    "qwen2-vl": Sight(
        wrapped(
            "qwen2-vl",
            "qwen2_vl",
            {"depth": 2, "embed_dim": 160, "hidden_size": 168, "num_heads": 2},
            **QWEN_IDS,
        ),
        qwen("Qwen2VLProcessor", "Qwen2VLVideoProcessor", 14),
    ),
    "qwen2.5-vl": Sight(
        wrapped(
            "qwen2.5-vl", "qwen2_5_vl", QWEN_TOWER | {"fullatt_block_indexes": [1]}, **QWEN_IDS
        ),
        qwen("Qwen2_5_VLProcessor", "Qwen2VLVideoProcessor", 14),
    ),
    "qwen3-vl": Sight(
        wrapped(
            "qwen3-vl",
            "qwen3_vl",
            THIRD_TOWER | {"deepstack_visual_indexes": [0, 1]},
            sections("qwen3-vl", [12, 8, 8]),
            **QWEN_IDS,
        ),
        qwen("Qwen3VLProcessor", "Qwen3VLVideoProcessor", 16),
    ),
    "qwen3-vl-moe": Sight(
        wrapped(
            "qwen3-vl-moe",
            "qwen3_vl_moe",
            THIRD_TOWER | {"deepstack_visual_indexes": [0, 1]},
            sections("qwen3-vl-moe", [12, 8, 8]),
            **QWEN_IDS,
        ),
        qwen("Qwen3VLProcessor", "Qwen3VLVideoProcessor", 16),
    ),
    "qwen3.5": Sight(
        wrapped("qwen3.5", "qwen3_5", THIRD_TOWER, **QWEN_IDS),
        qwen("Qwen3VLProcessor", "Qwen3VLVideoProcessor", 16),
    ),
    "qwen3.5-moe": Sight(
        wrapped("qwen3.5-moe", "qwen3_5_moe", THIRD_TOWER, **QWEN_IDS),
        qwen("Qwen3VLProcessor", "Qwen3VLVideoProcessor", 16),
    ),
    "gemma3": Sight(
        wrapped(
            "gemma3-multimodal",
            "gemma3",
            SIGLIP,
            {"sliding_window": 27},
            mm_tokens_per_image=36,
            boi_token_index=IDS["<start_of_image>"],
            eoi_token_index=IDS["<end_of_image>"],
            image_token_index=IDS["<image>"],
        ),
        gemma3,
    ),
    "llava": Sight(
        wrapped("llava", "llava", CLIP, image_token_index=IDS["<image>"]),
        llava(
            lambda: hf.CLIPImageProcessor(size={"shortest_edge": 84}, crop_size=SQUARE),
            vision_feature_select_strategy="default",
            num_additional_image_tokens=1,
        ),
    ),
    "llava-padded": Sight(
        wrapped(
            "llava",
            "llava",
            CLIP,
            image_token_index=IDS["<image>"],
            vision_feature_layer=[0, -2],
            vision_feature_select_strategy="full",
        ),
        llava(
            lambda: hf.LlavaImageProcessor(
                size={"shortest_edge": 90}, crop_size=SQUARE, do_pad=True
            ),
            vision_feature_select_strategy="full",
            num_additional_image_tokens=1,
        ),
    ),
    "llava-siglip": Sight(
        wrapped(
            "qwen3",
            "llava",
            SIGLIP,
            image_token_index=IDS["<image>"],
            vision_feature_layer=-1,
            vision_feature_select_strategy="full",
        ),
        llava(lambda: hf.SiglipImageProcessor(size=SQUARE), vision_feature_select_strategy="full"),
    ),
    "smolvlm": Sight(
        wrapped(
            "llama", "idefics3", VIT, image_token_id=IDS["<image>"], scale_factor=3, pad_token_id=2
        ),
        smolvlm,
    ),
    "smolvlm2": Sight(
        wrapped(
            "llama", "smolvlm", VIT, image_token_id=IDS["<image>"], scale_factor=3, pad_token_id=2
        ),
        smolvlm2,
    ),
}


def picture(height, width, seed=0):
    """Patches of colour, with fine grain on them."""
    rng = numpy.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (5, 7, 3), numpy.uint8))
    smooth = numpy.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC), float)
    return Image.fromarray((smooth + rng.normal(0, 20, smooth.shape)).clip(0, 255).astype("uint8"))


def file_of(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def data_url(file, kind="image/png"):
    return f"data:{kind};base64,{base64.b64encode(file).decode()}"


def image_part(file):
    return {"type": "image_url", "image_url": {"url": data_url(file)}}


def user(*parts):
    content = [{"type": "text", "text": one} if isinstance(one, str) else one for one in parts]
    return {"role": "user", "content": content}


def open_url(url):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))))


class SeeingOracle(Oracle):
    def __init__(self, folder):
        super().__init__(folder, hf.AutoModelForImageTextToText)
        self.processor = hf.AutoProcessor.from_pretrained(folder)
        self.inputs = None

    def look(self, messages, videos=None, **settings):
        """Gives the prompt's tokens. `logprobs` then has its images, and these videos."""
        images, plain = [], []
        for message in messages:
            parts = message["content"]
            if not isinstance(parts, str):
                images += [open_url(p["image_url"]["url"]) for p in parts if "image_url" in p]
                parts = [p | {"type": p["type"].removesuffix("_url")} for p in parts]
            plain.append(message | {"content": parts})
        text = self.processor.apply_chat_template(plain, add_generation_prompt=True)
        media = ({"images": [images]} if images else {}) | ({"videos": videos} if videos else {})
        self.inputs = dict(
            self.processor(
                text=[text], **media, add_special_tokens=False, return_tensors="pt", **settings
            )
        )
        return self.inputs["input_ids"][0].tolist()

    @torch.no_grad()
    def logprobs(self, tokens):
        inputs = self.inputs | {"input_ids": torch.tensor([tokens])}
        for name in "attention_mask", "num_crops":
            inputs.pop(name, None)
        for name in inputs.keys() & {"token_type_ids", "mm_token_type_ids"}:
            inputs[name] = torch.nn.functional.pad(
                inputs[name], (0, len(tokens) - inputs[name].shape[1])
            )

        def run(model):
            own = {name: torch.as_tensor(value).to(self.device) for name, value in inputs.items()}
            own |= {
                name: value.to(model.dtype) for name, value in own.items() if "pixel_values" in name
            }
            return model(**own).logits[0].float().log_softmax(-1).cpu()

        return [run(model) for model in self.models]


def ask_chat(server, messages, banned=MEDIA_IDS, **fields):
    """The logprobs of a prompt and its answer, in the form of a completion's."""
    reply = server.post(
        "/v1/chat/completions",
        messages=messages,
        logit_bias={token: -100 for token in banned},  # transformers would take them for images.
        **{"max_tokens": 32, "temperature": 1, "seed": 1, "ignore_eos": True, "logprobs": True}
        | {"top_logprobs": 10, "prompt_logprobs": 10, "return_tokens_as_token_ids": True}
        | {"return_token_ids": True}
        | fields,
    )
    assert reply.status_code == 200, reply.text
    body = reply.json()
    drawn = body["choices"][0]["logprobs"]["content"]
    prompt = [f"token_id:{token}" for token in body["prompt_token_ids"]]
    scores = [
        {f"token_id:{token}": one["logprob"] for token, one in (entry or {}).items()}
        for entry in body["prompt_logprobs"] or [None] * len(prompt)
    ]
    return {
        "tokens": prompt + [one["token"] for one in drawn],
        "top_logprobs": scores
        + [{t["token"]: t["logprob"] for t in one["top_logprobs"]} for one in drawn],
    }
