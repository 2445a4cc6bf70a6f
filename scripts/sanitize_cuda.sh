#!/usr/bin/env bash
# sanitize_cuda.sh BUILD_FOLDER. Runs the GPU tests that reach every kernel under compute-sanitizer.
set -euo pipefail

check() { compute-sanitizer --error-exitcode=1 --tool="$1" "$tests/$2" --gtest_filter="$3"; }

tests=$1/tests
check memcheck cuda_test 'TiledLinear.*:*OddSizes*:*AGate:*MixedSteps*:*LongContexts*:*PartlyRotated*:*EveryHeadSize*-*ManyTasks*'
check memcheck backends_test '*Qwen3/cuda_bfloat16*:*Sampler*/cuda_bfloat16'
check racecheck cuda_test 'TiledLinear.Smaller*:TiledLinear.Wide:*PartlyRotated*/best:*PartlyRotated*/plain'
