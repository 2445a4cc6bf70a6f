"""Throughput and latency for short and long prompts and outputs, as a table and a chart."""

from itertools import product

from harness import chart, markdown
from harness.lab import Lab, Row

# The key of `bench serve`, its title, and how it is written.
FIGURES = [
    ("output_throughput", "Output tokens/s", "{:,.0f}"),
    ("median_ttft_ms", "Median TTFT, ms", "{:,.1f}"),
    ("median_tpot_ms", "Median TPOT, ms", "{:,.2f}"),
]
ALSO_SAVED = ["p99_ttft_ms", "p99_tpot_ms", "total_token_throughput", "duration", "completed"]


def row_name(prompt: int, output: int, concurrency: int) -> str:
    return f"{prompt}/{output} at {concurrency}"


def measure(lab: Lab, prompt: int, output: int, concurrency: int) -> Row:
    # One round of long outputs already spans thousands of steps.
    count = concurrency if output == lab.plan.long else max(3, 2 * concurrency)
    server = lab.server(lab.plan.large)
    results = lab.load(server, count, prompt, output, "--max-concurrency", concurrency)
    return {key: results[key] for key in [key for key, _, _ in FIGURES] + ALSO_SAVED}


def write_report(lab: Lab, lengths: list[tuple[int, ...]]) -> str:
    rows, levels = lab.results["serving"], lab.plan.concurrencies
    lines = []
    panels: dict[str, chart.Series] = {title: {} for _, title, _ in FIGURES}
    for (prompt, output), level in product(lengths, levels):
        row, name = rows.get(row_name(prompt, output, level), {}), f"{prompt}/{output}"
        cells = [form.format(row[key]) if key in row else "" for key, _, form in FIGURES]
        lines.append([name, str(level), *cells])
        for key, title, _ in FIGURES:
            panels[title].setdefault(name, []).append(row.get(key))
    table = markdown.table(["Input/output tokens", "Concurrency", *panels], lines)
    (lab.out / "serving.md").write_text(table)
    svg = chart.draw(panels, "Concurrency", list(map(str, levels)), "Input/output tokens:")
    (lab.out / "serving.svg").write_text(svg, encoding="utf-8")
    return table


def run(lab: Lab) -> None:
    lengths = list(product([lab.plan.short, lab.plan.long], repeat=2))
    # The quick rows come first, in case the run is cut off.
    for prompt, output in sorted(lengths, key=lambda pair: pair[1]):
        for level in lab.plan.concurrencies:
            lab.row(row_name(prompt, output, level), measure, prompt, output, level)
            table = write_report(lab, lengths)
    print(table, end="", flush=True)
