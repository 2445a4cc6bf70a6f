"""How the package lives in a process: arguments, signals, the GIL, forks and the exit."""

import gc
import os
import signal
import threading
import time

import pytest
from quire import LLM, EngineArgs, SamplingParams
from quire._core.loading import explain
from quire.utils import FlexibleArgumentParser


def ended(process, status=0):
    out, err = process.communicate(timeout=60)
    assert process.returncode == status, err
    return out


def test_ctrl_c_stops_the_requests_and_leaves_the_model(script):
    process = script("""
        try:
            threading.Timer(0.3, print, ["running"], {"flush": True}).start()
            llm.generate([[5]] * 2000, endless)
        except KeyboardInterrupt:
            print(len(llm.generate([5], SamplingParams(ignore_eos=True))[0].outputs[0].token_ids))
    """)
    assert process.stdout.readline() == "running\n"
    start = time.monotonic()
    process.send_signal(signal.SIGINT)
    assert ended(process) == "16\n"
    assert time.monotonic() - start < 5


def test_ctrl_c_stops_a_download(python, tmp_path):
    code = f"""
import os, socket, signal, threading
silent = socket.create_server(("127.0.0.1", 0))
os.environ["HF_ENDPOINT"] = "http://127.0.0.1:%d" % silent.getsockname()[1]
os.environ["no_proxy"] = "127.0.0.1"
import quire
threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    quire.LLM("some/model", download_dir={str(tmp_path)!r})
except KeyboardInterrupt:
    print("stopped")
"""
    start = time.monotonic()
    assert ended(python("-c", code)) == "stopped\n"
    assert time.monotonic() - start < 5


def test_other_threads_run_meanwhile(llm):
    params = SamplingParams(max_tokens=600, ignore_eos=True)
    worker = threading.Thread(target=llm.generate, args=([[5]] * 4, params))
    times = [time.monotonic()]
    worker.start()
    while worker.is_alive():
        time.sleep(0.001)
        times.append(time.monotonic())
    assert len(times) > (times[-1] - times[0]) / 0.01


def test_it_imports_nothing_heavy(script):
    body = """
        llm.generate("Moss")
        print({"torch", "transformers", "numpy"} & sys.modules.keys())
    """
    assert ended(script(body)) == "set()\n"


def test_the_exit_does_not_wait_for_a_daemon_thread(script):
    body = """
        threading.Thread(target=llm.generate, args=([[5]] * 500, endless), daemon=True).start()
        time.sleep(0.3)
        sys.exit(7)
    """
    ended(script(body), status=7)


def test_a_forked_child_is_told_why_it_cannot_generate(script):
    body = """
        if os.fork() == 0:
            try:
                llm.generate("Moss")
            except RuntimeError as fault:
                print("fork" in str(fault))
            sys.exit()
        print(os.wait()[1], len(llm.generate("Moss")))
    """
    assert ended(script(body)) == "True\n0 1\n"


def test_a_dropped_model_leaves_no_thread_or_file(small_model, settings):
    def held():
        gc.collect()
        return [len(os.listdir(f"/proc/self/{what}")) for what in ("task", "fd")]

    LLM(small_model, **settings).generate("Moss")
    before = held()
    LLM(small_model, **settings).generate("Moss")
    assert held() == before


@pytest.mark.parametrize(
    ("given", "fault", "words"),
    [
        ({"max_model_length": 5}, TypeError, "Did you mean max_model_len"),
        ({"dtype": "int3"}, ValueError, "dtype"),
        ({"hf_overrides": abs}, TypeError, "function"),
        ({"model": "/no/such/folder"}, RuntimeError, "/no/such/folder"),
    ],
)
def test_bad_engine_arguments(small_model, given, fault, words):
    with pytest.raises(fault, match=words):
        LLM(**{"model": small_model} | given)


def test_arguments_as_vllm_scripts_give_them(small_model):
    import torch

    llm = LLM(
        model=str(small_model),
        device="cpu",
        dtype=torch.bfloat16,
        tensor_parallel_size=1,
        gpu_memory_utilization=0.5,
        enforce_eager=True,
        trust_remote_code=True,
        enable_prefix_caching=False,
        swap_space=4,
        seed=0,
        max_model_len=64,
        hf_overrides={"num_hidden_layers": 3},
        disable_log_stats=True,
    )
    endless = SamplingParams(max_tokens=None, ignore_eos=True)
    results = [llm.generate([5] * 40, endless)[0] for _ in range(2)]
    assert (results[1].num_cached_tokens, len(results[1].outputs[0].token_ids)) == (0, 24)

    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    words = ["--model", str(small_model), "--max_model_len", "44", "-tp", "1", "--device", "cpu"]
    llm = LLM(**vars(EngineArgs.from_cli_args(parser.parse_args(words))))
    assert parser.parse_args(words).max_model_len == llm.model_config.max_model_len == 44
    assert len(llm.generate([5] * 40, endless)[0].outputs[0].token_ids) == 4


def test_the_command(python):
    from quire import __version__

    assert __version__ in ended(python("-m", "quire", "--version"))


def test_a_missing_library_is_named_with_its_package():
    fault = "libfmt.so.9: cannot open shared object file: No such file or directory"
    assert "apt-get install libfmt-dev" in explain(fault)
    assert explain("undefined symbol: x") is None
