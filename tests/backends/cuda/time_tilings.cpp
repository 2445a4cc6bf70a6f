// Times every tiling of the products of two models, beside cuBLASLt, and prints CSV. The estimate
// in backends/cuda/tiling.cpp is fitted to this.

#include <fmt/format.h>

#include "backends/cuda/device.h"
#include "backends/cuda/gemm.h"
#include "backends/cuda/kernels/probe.h"
#include "backends/cuda/tiling.h"

namespace quire::cuda {
namespace {

struct Layer {
  int inputs;
  int outputs;
  bool gated = false;
  bool adds = false;  // A residual. A norm then follows.
  bool wide = false;
};

constexpr auto kLayers = std::to_array<Layer>({
    {4096, 6144},
    {4096, 4096, false, true},
    {4096, 14336, true},
    {14336, 4096, false, true},
    {4096, 128256, false, false, true},
    {1024, 4096},
    {2048, 1024, false, true},
    {1024, 3072, true},
    {3072, 1024, false, true},
});
constexpr std::array kRows{8, 16, 32, 64, 128, 200, 256, 384, 512, 1024, 2048, 8192};

class Timer {
 public:
  Timer() {
    fill_with_values(queue_, weights_, kWeights);
    fill_with_values(queue_, in_, kActivations);
  }

  void time(const Layer& layer, int rows) {
    const LinearArgs args{.rows = rows,
                          .inputs = layer.inputs,
                          .outputs = layer.outputs,
                          .in = in_,
                          .epilogue = {nullptr, layer.gated, layer.adds ? in_ : nullptr, layer.wide,
                                       layer.gated ? kSilu : Activation{}},
                          .out = out_};
    const NormArgs norm{layer.adds ? weights_ : nullptr, 1e-5F};
    const auto normalize = [&] {
      if (layer.adds) rms_norm(queue_, {rows, layer.outputs}, out_, norm, normed_);
    };
    print(args, {}, false, microseconds(args, [&](const LinearArgs& own) {
            run_library(own);
            normalize();
          }));
    const Tiling chosen = choose_tiling(queue_.gpu, args, true);
    for (const Tiling& tiling : possible_tilings(queue_.gpu, args, true)) {
      const bool is_chosen = tiling == chosen;
      if (!is_chosen && tiling.tokens < std::min(rows / 4, rows > 1024 ? 200 : 100)) continue;
      print(args, tiling, is_chosen, microseconds(args, [&](const LinearArgs& own) {
              run_tiling(queue_, own, tiling, product_, {norm, normed_});
              if (tiling.splits == 1) normalize();
            }));
    }
  }

 private:
  static constexpr size_t kWeights = size_t{1} << 30;
  static constexpr size_t kActivations = size_t{1} << 27;

  static void print(const LinearArgs& args, const Tiling& tiling, bool chosen, double time) {
    fmt::print("{},{},{:d},{},{},{},{},{:d},{:.2f}\n", args.inputs, args.outputs,
               args.epilogue.gated, args.rows, tiling.tokens, tiling.groups, tiling.splits, chosen,
               time);
  }

  void run_library(const LinearArgs& args) {
    const Epilogue& epilogue = args.epilogue;
    gemm_.run({args.rows, args.inputs, args.product_width(), args.in, args.weight, epilogue.wide,
               nullptr, epilogue.residual, epilogue.gated ? product_ : args.out});
    if (epilogue.gated)
      finish_linear(queue_, {args.rows, args.outputs}, product_, epilogue, args.out);
  }

  // Each product has weights of its own, which no cache holds.
  double microseconds(LinearArgs args, const std::function<void(const LinearArgs&)>& run) {
    const size_t size = static_cast<size_t>(args.inputs) * args.product_width();
    const size_t count = std::clamp<size_t>(kWeights / size / (args.rows > 1024 ? 4 : 2), 2, 24);
    const Graph graph = record_graph(queue_.stream, [&] {
      for (size_t i = 0; i < count; ++i) {
        args.weight = weights_ + i * size;
        run(args);
      }
    });
    const auto replay = [&] { check(cudaGraphLaunch(graph.get(), queue_.stream), "timing"); };
    replay();
    return 1e6 * time_launches(queue_.stream, replay) / static_cast<double>(count);
  }

  Gpu gpu_ = describe(find_gpu());
  Stream stream_ = make_stream();
  Queue queue_{stream_.get(), DType::bf16, gpu_};
  Arena arena_;
  Gemm gemm_{queue_, arena_};
  uint16_t* weights_ = arena_.allocate<uint16_t>(kWeights, "weights");
  uint16_t* in_ = arena_.allocate<uint16_t>(kActivations, "inputs");
  uint16_t* out_ = arena_.allocate<uint16_t>(kActivations, "outputs");
  uint16_t* normed_ = arena_.allocate<uint16_t>(kActivations, "outputs");
  float* product_ = arena_.allocate<float>(kActivations, "products");
};

}  // namespace
}  // namespace quire::cuda

int main() try {
  quire::cuda::Timer timer;
  fmt::print("inputs,outputs,gated,rows,tokens,groups,splits,chosen,microseconds\n");
  for (const int rows : quire::cuda::kRows) {
    for (const auto& layer : quire::cuda::kLayers) {
      if (!layer.wide || rows <= 256) timer.time(layer, rows);
    }
  }
} catch (const std::exception& fault) {
  std::fputs(fault.what(), stderr);
  return 1;
}
