from collections.abc import Sequence


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |\n" for cells in [heading, *rows]]
    return "".join([lines[0], "|---" * len(heading) + "|\n", *lines[1:]])
