"""The arguments that both benchmarks take: stages, and the program."""

import argparse
from collections.abc import Collection


def parse_command(parser: argparse.ArgumentParser, stages: Collection[str]) -> argparse.Namespace:
    arguments = parser.parse_intermixed_args()
    for stage in arguments.stages:
        if stage not in stages:
            parser.error(f"there is no stage {stage!r}; there are {', '.join(stages)}")
    if not arguments.quire.is_file():
        parser.error(f"there is no program at {arguments.quire}")
    return arguments
