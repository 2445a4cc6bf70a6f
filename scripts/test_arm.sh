#!/usr/bin/env bash
# test_arm.sh PROGRAM. Runs the tests of the Arm kernels on two emulated processors.
set -euo pipefail

# check PROCESSOR FILTER. The tests that it selects must exist, and pass.
check() {
  qemu-aarch64 -cpu "$1" "$program" --gtest_filter="$2" --gtest_list_tests | grep neon >/dev/null
  qemu-aarch64 -cpu "$1" "$program" --gtest_filter="$2" --gtest_brief=1
}

program=$1
check cortex-a72 '*/neon*' & # It lacks the bf16 instructions, so their use would be fatal.
plain=$!
check max '*/neon_bf16_*:CpuScan.*'
wait "$plain"
