#include "backends/cuda/linear_runner.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/kernels/grouped.h"
#include "backends/cuda/kernels/inputs.h"
#include "backends/cuda/tiling.h"
#include "base/error.h"

namespace quire::cuda {
namespace {

// Up to here the streaming Linear wins on Hopper, as it needs no kernel for the norm.
constexpr int kMostStreamedRows = 3;

// cuBLASLt adds a bias and a residual itself, if they are of the output's type.
bool library_can(const Epilogue& epilogue) {
  return !epilogue.gated && epilogue.is_usual() &&
         (!epilogue.wide || (epilogue.bias == nullptr && epilogue.residual == nullptr));
}

bool ends_in_place(const Epilogue& epilogue) {
  return !epilogue.gated && epilogue.residual == nullptr;
}

size_t matrix_bytes(int rows, int width, bool wide = false) {
  return size_t{wide ? 4U : 2U} * rows * pitch_of(width);
}

// Past one tile of tokens cuBLASLt has more shapes to choose from. But it needs a pass of its own
// for a gate, which from here on costs more than that gains.
constexpr int kMostLibraryGatedRows = 3 * kTileTokens.back();

bool tiles_win(const LinearArgs& args) {
  return args.rows <= kTileTokens.back() ||
         (args.epilogue.gated && can_tile(args.epilogue) && args.rows > kMostLibraryGatedRows);
}

}  // namespace

LinearRunner::LinearRunner(const Queue& queue, bool invariant)
    : queue_(queue), invariant_(invariant) {
  if (invariant) return;
  gemm_.emplace(queue, arena_);
  if (queue.gpu.hopper) product_bytes_ = max_split_floats(queue.gpu) * sizeof(float);
}

void LinearRunner::reserve(const LinearArgs& args) {
  if (args.norm.scale != nullptr || args.bands.orders != nullptr || args.bands.takes_fp8) {
    normed_bytes_ = std::max(normed_bytes_, matrix_bytes(args.rows, args.inputs));
  }
  if (args.bands.takes_fp8) scaled_rows_ = std::max(scaled_rows_, args.rows);
  if (ends_in_place(args.epilogue) ||
      (invariant_ || args.is_quantized() ? can_tile(args.epilogue) : library_can(args.epilogue)))
    return;
  const bool mostly_tiled = queue_.gpu.hopper && args.epilogue.gated && can_tile(args.epilogue);
  const int rows = mostly_tiled ? std::min(args.rows, kMostLibraryGatedRows) : args.rows;
  product_bytes_ =
      std::max(product_bytes_, matrix_bytes(rows, args.product_width(), args.epilogue.wide));
}

void LinearRunner::allocate() {
  normed_ = arena_.allocate(normed_bytes_, kActivations);
  token_scales_ = arena_.allocate<float>(scaled_rows_, kActivations);
  product_ = arena_.allocate(product_bytes_, kActivations);
}

LinearRunner::Kernel LinearRunner::kernel_for(const LinearArgs& args) const {
  if (args.is_quantized()) {
    if (!invariant_ && can_stream_bands(queue_.gpu, args)) return Kernel::streaming;
    // A band's gates and values cannot be finished later.
    return queue_.gpu.hopper && (can_tile(args.epilogue) || !args.epilogue.gated) ? Kernel::tiled
                                                                                  : Kernel::bands;
  }
  if (invariant_) return Kernel::tiled;
  const bool streams = can_stream_linear(queue_.gpu, args);
  if (!queue_.gpu.hopper) return streams ? Kernel::streaming : Kernel::library;
  if (streams && args.rows <= kMostStreamedRows) return Kernel::streaming;
  return tiles_win(args) ? Kernel::tiled : Kernel::library;
}

const Tiling& LinearRunner::tiling_for(const LinearArgs& args) {
  const auto [place, is_new] = tilings_.try_emplace(
      {args.rows, args.inputs, args.outputs, args.epilogue.gated, args.epilogue.wide,
       args.epilogue.residual != nullptr, args.bands.slab_bytes, args.rounding.is_on()});
  if (is_new) place->second = choose_tiling(queue_.gpu, args, !invariant_);
  return place->second;
}

Rounding LinearRunner::rounding_for(const LinearArgs& args, Kernel kernel) const {
  return args.bands.takes_fp8 && kernel == Kernel::tiled ? args.rounding_with(token_scales_)
                                                         : Rounding{};
}

float LinearRunner::delegate_rounding(const LinearArgs* next, const void* in) {
  if (next == nullptr || next->in != in || !next->owns_input || next->norm.scale != nullptr ||
      next->inputs % kFp8Run != 0)
    return 0;
  const float scale = rounding_for(*next, kernel_for(*next)).fixed_scale;
  if (scale != 0) prepared_ = in;
  return scale;
}

// Does to the inputs what the product's kernel will not, unless the op before has.
LinearArgs LinearRunner::prepare_inputs(const LinearArgs& args, Kernel kernel) {
  const void* prepared = std::exchange(prepared_, nullptr);
  const Rounding rounding = rounding_for(args, kernel);
  const bool stages = rounding.is_on() || args.bands.orders != nullptr;
  if (!stages && (args.norm.scale == nullptr || kernel == Kernel::streaming)) return args;
  if (prepared == nullptr && stages) stage_inputs(queue_, args, rounding, normed_);
  if (prepared == nullptr && !stages)
    rms_norm(queue_, {args.rows, args.inputs}, args.in, args.norm, normed_);
  LinearArgs product = args;
  product.rounding = rounding;
  product.in = prepared != nullptr ? prepared : normed_;
  product.norm = {};
  return product;
}

void LinearRunner::run(const LinearArgs& args, const LinearArgs* next) {
  const Kernel kernel = kernel_for(args);
  LinearArgs product = prepare_inputs(args, kernel);
  if (product.rounding.is_on() && args.epilogue.gated)
    product.out_scale = delegate_rounding(next, args.out);
  if (kernel == Kernel::streaming)
    return (args.is_quantized() ? stream_bands : stream_linear)(queue_, product);
  if (kernel == Kernel::bands) return multiply_bands(queue_, product);

  const bool tiled = kernel == Kernel::tiled;
  // The kernel that adds up splits knows every epilogue.
  if (tiled && (can_tile(args.epilogue) || tiling_for(product).splits > 1))
    return run_tiled(product, next);
  if (!tiled && library_can(args.epilogue)) return run_library(product);

  product.outputs = args.product_width();
  product.epilogue = {.wide = args.epilogue.wide};
  product.out = ends_in_place(args.epilogue) ? args.out : product_;
  if (tiled) {
    run_tiling(queue_, product, choose_tiling(queue_.gpu, product, false), nullptr);
  } else {
    run_library(product);
  }
  finish_linear(queue_, {args.rows, args.outputs}, product.out, args.epilogue, args.out);
}

// It pays while the weights are the limit. It rounds otherwise, and so would let the batch show.
bool LinearRunner::takes_companion(const LinearArgs& args) const {
  return !invariant_ && args.rows <= kTileTokens.back() && !args.epilogue.wide &&
         kernel_for(args) == Kernel::tiled;
}

void LinearRunner::run_beside(const LinearArgs& args, const LinearArgs* next,
                              const std::function<Companion()>& start) {
  LinearArgs product = prepare_inputs(args, Kernel::tiled);
  product.companion = start();
  run_tiled(product, next);
}

void LinearRunner::run_tiled(const LinearArgs& args, const LinearArgs* next) {
  const Tiling& tiling = tiling_for(args);
  NextInputs inputs;
  if (tiling.splits > 1 && next != nullptr && next->in == args.out && next->norm.scale != nullptr &&
      next->bands.orders == nullptr) {
    inputs = {next->norm, normed_, rounding_for(*next, kernel_for(*next))};
    prepared_ = normed_;
  }
  run_tiling(queue_, args, tiling, static_cast<float*>(product_), inputs);
}

void LinearRunner::run_library(const LinearArgs& args) {
  QUIRE_CHECK(gemm_.has_value());
  gemm_->run({.rows = args.rows,
              .inputs = pitch_of(args.inputs),
              .outputs = args.product_width(),
              .in = args.in,
              .weight = args.weight,
              .wide = args.epilogue.wide,
              .bias = args.epilogue.bias,
              .residual = args.epilogue.residual,
              .out = args.out});
}

}  // namespace quire::cuda
