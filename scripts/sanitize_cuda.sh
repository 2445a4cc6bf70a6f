#!/usr/bin/env bash
# sanitize_cuda.sh BUILD_FOLDER. Runs the GPU tests that reach every kernel under compute-sanitizer.
set -euo pipefail

check() { compute-sanitizer --error-exitcode=1 --tool="$1" "$tests/$2" --gtest_filter="$3"; }

tests=$1/tests
check memcheck cuda_test 'TiledLinear.*:*OddSizes*:*AGate:*MixedSteps*:*LongContexts*:*PartlyRotated*:*EveryHeadSize*:*Latents*:*CudaOps*-*ManyTasks*'
check memcheck cuda_test 'CudaQuantized.*:*CacheInFp8At*'
check racecheck cuda_test 'CudaQuantized.Deep*:*InFp8AfterSplits:*CacheInFp8At*'
check memcheck backends_test '*Qwen3/cuda_bfloat16*:*Sampler*/cuda_bfloat16:*Forward.Win*/cuda_bfloat16:*Encoders*/cuda_bfloat16'
check memcheck backends_test 'Speculation.*:*Lookups*/cuda_*'
check racecheck backends_test '*Lookups*Suffix*/cuda_*'
check racecheck cuda_test 'TiledLinear.Smaller*:TiledLinear.Wide:*PartlyRotated*/best:*PartlyRotated*/plain'
check racecheck backends_test '*Forward.Latent*/cuda_bfloat16:*Forward.Mixtures/cuda_bfloat16:*Forward.Scans/cuda_bfloat16'
