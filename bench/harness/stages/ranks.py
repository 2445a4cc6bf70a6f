"""What one GPU can tell of several: a rank's own work, and what processes and transfers cost."""

import contextlib
import json
import os
import statistics

from harness import decoding
from harness.lab import DUMMY_WEIGHTS, Lab, Row
from harness.plan import read_config
from harness.server import Server
from harness.stages.offloading import REPEATS, cached_tokens, first_token, new_prompt, prefix_flags

DIVIDED = ("num_attention_heads", "num_key_value_heads", "intermediate_size", "vocab_size")
LOOPBACK = {"VLLM_NIXL_SIDE_CHANNEL_PORT": "0", "UCX_NET_DEVICES": "lo", "UCX_TLS": "tcp"}


def own_work(lab: Lab, ranks: int) -> Row:
    """A model of the sizes of one tensor rank's shard, which has the same kernels and no sums."""
    config = read_config(lab.plan.large)
    sizes = {key: config[key] // ranks for key in DIVIDED}
    sizes["head_dim"] = config["hidden_size"] // config["num_attention_heads"]
    decodes = [f"1x{lab.plan.short * 2}", f"{lab.plan.crowd // 4}x{lab.plan.long // 2}"]
    flags = ["--decode", *decodes, "--prefill", f"1x{lab.plan.long}", "--num-iters", 10]
    timed = lab.offline("ops", lab.plan.large, "--hf-overrides", json.dumps(sizes), *flags)["steps"]
    return {name: step["ms"] for name, step in zip([*decodes, "prefill"], timed, strict=True)}


def decode(lab: Lab, flags: tuple[str, ...]) -> Row:
    server = lab.server(
        lab.plan.large, ("--kv-cache-memory-bytes", "1G", "--max-model-len", "2048", *flags)
    )
    return {"ms": decoding.measure(lab, server, *lab.plan.decode_cases[0])["ms"]}


def transfer(lab: Lab) -> Row:
    """Both instances share the device, and UCX uses TCP on the loopback interface."""
    os.environ.update(LOOPBACK)
    config = json.dumps({"kv_connector": "NixlConnector", "kv_role": "kv_both"})
    flags = (*prefix_flags(lab), "--kv-transfer-config", config)
    decoder = lab.server(lab.plan.large, flags)
    flags += (*DUMMY_WEIGHTS, *lab.plan.server_flags, "--skip-tokenizer-init")
    log = lab.out / "logs" / "ranks-prefill.log"
    times = []
    with contextlib.closing(Server(lab.quire, lab.plan.large, flags, log)) as prefiller:
        for _ in range(REPEATS):
            prompt = new_prompt(lab)
            _, leased = first_token(
                prefiller, prompt, kv_transfer_params={"do_remote_decode": True}
            )
            took, reply = first_token(
                decoder, prompt, kv_transfer_params=leased["kv_transfer_params"]
            )
            if cached_tokens(reply) != lab.plan.prefix:
                raise ValueError(f"only {cached_tokens(reply)} tokens were handed over")
            times.append(took)
    return {"ms": statistics.median(times)}


def run(lab: Lab) -> None:
    for ranks in (1, 2, 4, 8):
        if ranks <= read_config(lab.plan.large)["num_key_value_heads"]:
            lab.row(f"own work of 1 in {ranks}", own_work, ranks)
    on_one_gpu = ("--device-ids", "0,0") if "cuda" in lab.plan.server_flags else ()
    lab.row("in the front", decode, ())
    lab.row("in a process", decode, ("-dp", "2", *on_one_gpu))  # The other replica is idle.
    lab.row("transfer", transfer)
