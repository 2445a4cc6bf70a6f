"""`quire bench serve` with random token ids, against any server."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from harness.server import last_line


def run_load(
    quire: Path, count: int, prompt: int, output: int, *flags: object, timeout: float = 900
) -> dict[str, Any]:
    """The detailed results. It fails unless every request ran in full."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "results.json"
        command = [
            *(quire, "bench", "serve", "--skip-tokenizer-init"),
            *("--num-prompts", count, "--input-len", prompt, "--output-len", output),
            *("--save-result", "--save-detailed", "--result-filename", file, *flags),
        ]
        client = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, timeout=timeout
        )
        if client.returncode != 0:
            raise RuntimeError(last_line(client.stderr))
        results = json.loads(file.read_text())
    if results["failed"]:
        raise RuntimeError(f"{results['failed']} requests failed: {max(results['errors'])}")
    if min(results["output_lens"]) < output:
        raise RuntimeError(f"an output ended after {min(results['output_lens'])} tokens")
    return results
