import re
from pathlib import Path

import pytest

PAGE = Path(__file__).resolve().parents[2] / "docs/cli.md"
MARKER = "<!-- The rest of this page is the output of `quire --help=markdown`. -->\n"

COMMANDS = [
    "serve",
    "chat",
    "complete",
    "run-batch",
    "bench serve",
    "bench latency",
    "bench throughput",
]

# vLLM's `serve` flags, each with a value that Quire can honour.
ACCEPTED = """
--host 127.0.0.1 --port 0 --api-key a b --allowed-origins ["*"] --served-model-name x y
--tokenizer t --tokenizer-mode auto --revision main --download-dir d --hf-token t
--trust-remote-code --load-format auto --hf-overrides {} --runner generate --convert none
--pooler-config {} --dtype half -q None --max-model-len -1 --gpu-memory-utilization 0.9
--kv-cache-memory-bytes 1G --kv-cache-dtype auto --block-size 16 --enable-prefix-caching
--enable-chunked-prefill --async-scheduling --max-num-seqs 4 --max-num-batched-tokens 2k
--scheduling-policy priority --long-prefill-token-threshold 0 -tp 1 -pp 1 -dp 1
--no-enable-expert-parallel --nnodes 1 --node-rank 0 --master-addr 127.0.0.1 --no-headless
--cpu-offload-gb 0.0 --seed 0 --max-logprobs -1 --logprobs-mode raw_logprobs
--generation-config vllm --override-generation-config {} --chat-template t
--chat-template-content-format openai --default-chat-template-kwargs.enable_thinking false
--max-loras 1 --max-lora-rank 16 --max-cpu-loras 1 --limit-mm-per-prompt {"image":0}
--mm-processor-kwargs {} --allowed-local-media-path m --enable-prompt-tokens-details
--enable-force-include-usage --enable-request-id-headers --enable-log-requests
--disable-log-stats --uvicorn-log-level warning --shutdown-timeout 0 --max-num-queued-reqs 9
--max-num-queued-tokens 9 --sse-keep-alive-interval 0 --enforce-eager -cc.mode=3 -O2
--attention-backend FLASH_ATTN --distributed-executor-backend mp --api-server-count 2
--task generate --guided-decoding-backend xgrammar --rope-scaling {} --override-pooler-config {}
--swap-space 4 --disable-log-requests --num-scheduler-steps 8 --max-seq-len-to-capture 8192
--model-impl auto --config-format hf --response-role r --return-tokens-as-token-ids
--exclude-tools-when-tool-choice-none --kv-events-config {}
--root-path /v --enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3
--structured-outputs-config.backend guidance --enable-sleep-mode --trust-request-chat-template
--enable-server-load-tracking --load-format gguf --hf-config-path c
"""

REFUSED = """
--tokenizer-mode mistral; --load-format tensorizer; --runner draft; --convert reward; --task reward
--pooler-config.pooling_type STEP; --override-pooler-config.step_tag_id 1; --calculate-kv-scales
--data-parallel-rank 1; --data-parallel-size-local 1; --enable-eplb; --lora-dtype float16
--decode-context-parallel-size 2; --kv-offloading-backend lmcache
--model-impl transformers; --disable-sliding-window; --config-format mistral
"""


def test_the_reference_page_is_current(quire):
    assert PAGE.read_text().split(MARKER)[1] == quire("--help=markdown").stdout


def test_version(quire):
    assert re.fullmatch(r"\d+\.\d+\.\d+\n", quire("--version").stdout)


@pytest.mark.parametrize("command", COMMANDS)
def test_help(quire, command):
    assert command in quire("--help").stdout
    text = quire(*command.split(), "--no-such-flag", "-h").stdout
    assert text.startswith(f"Usage: quire {command} ")
    assert max(map(len, text.splitlines())) <= 100


def test_help_can_be_searched(quire):
    text = quire("serve", "--help=max_num").stdout
    assert "--max-num-seqs" in text and "--port" not in text


def test_the_flags_of_vllm_are_accepted(quire):
    log = quire("serve", "./absent", *ACCEPTED.split(), status=1).stderr
    assert "there is no folder './absent'" in log
    assert re.search("No effect.*--swap-space", log)


def test_what_is_not_built_is_refused_by_name(quire):
    for words in map(str.split, re.split("[;\n]", REFUSED.strip())):
        line = quire("serve", "./absent", *words, status=2).stderr
        assert (
            line.startswith(f"quire: error: {words[0].split('.')[0]} ") and "not supported" in line
        )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name a command"),
        (["sevre"], "did you mean serve?"),
        (["bench"], "bench latency, bench throughput"),
        (["run-batch", "./absent", "-o", "-"], "--input-file is required"),
        (["serve"], "name a model"),
        (["serve", "--api-key", "k", "./absent"], "before the flags"),
        (["serve", "./absent", "--max-modle-len=1"], "did you mean --max-model-len?"),
        (["serve", "./absent", "--gpu-memory-utilization", "90"], "at most 1"),
        (["serve", "./absent", "--port", "1\n\x1b[2J"], "must be an integer"),
        (["serve", "./absent", "--limit-mm-per-prompt", '{"images":0}'], "the kinds are image"),
        (["serve", "./absent", "--limit-mm-per-prompt", "image=2,video=-1"], "give video a count"),
        (["bench", "latency", "./absent", "--output-json", "absent/x.json"], "folder that exists"),
    ],
)
def test_a_slip_gets_one_line(quire, words, message):
    result = quire(*words, status=2)
    (line,) = result.stderr.splitlines()
    assert message in line and line.isprintable() and not result.stdout


def test_a_bad_variable_is_named(quire):
    env = {"VLLM_CPU_KVCACHE_SPACE": "lots"}
    assert "VLLM_CPU_KVCACHE_SPACE 'lots'" in quire("serve", "./absent", status=2, env=env).stderr


@pytest.mark.parametrize(
    "words",
    [["--api-key", "a", "-sesame"], ["--api-key=a", "sesame"], ["--hf-token", "a", "sesame"]],
)
def test_a_word_after_a_secret_is_not_repeated(quire, words):
    line = quire("serve", "./absent", *words, status=2).stderr
    assert "sesame" not in line and words[0].split("=")[0] in line
