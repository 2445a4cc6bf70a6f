#include "backends/cuda/weights.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cuda/band_packing.h"

namespace quire::cuda {
namespace {

// Large enough for the bus, and small enough to pin quickly and to stay in the host's cache.
constexpr size_t kTransferBytes = 2 << 20;
// Some formats store a matrix by its columns, and each column then takes a read.
constexpr int kQuantizedRowsAtOnce = 512;
constexpr std::string_view kPurpose = "the weights";

// Calls `visit(projection, first_row)`, and returns the number of rows.
template <typename Visit>
size_t lay_out(const Program& program, const Stack& stack, Visit visit) {
  size_t rows = 0;
  for (const Shelf& shelf : stack) {
    for (const op::Projection& projection : shelf) {
      visit(projection, rows);
      rows += program[projection.weight].rows;
    }
    if (program[shelf.front().weight].role == WeightSpec::Role::matrix)
      rows = round_up(rows, kPack);
  }
  return rows;
}

void copy_up(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying weights");
}

// The outputs of a quantized matrix from `first` to `end`, which start a band.
struct BandUpload {
  struct Layer {
    Shelf shelf;
    float* factors;
  };

  const Program* program;
  std::vector<Layer> layers;  // Two, if it is gated.
  Bands bands;
  int first;
  int end;
  std::byte* to;

  int band_outputs() const { return kBandRows / static_cast<int>(layers.size()); }
  size_t band_bytes() const { return bands.offset(ceil_div(end - first, band_outputs()), 0); }
  size_t bytes() const { return band_bytes() + layers.size() * (end - first) * sizeof(float); }

  void operator()(const WeightSource& source, std::byte* buffer, cudaStream_t stream) const {
    std::memset(buffer, 0, bytes());
    auto* factors = reinterpret_cast<float*>(buffer + band_bytes());
    int place = 0;
    for (const Layer& layer : layers) {
      int start = 0;
      for (const op::Projection& projection : layer.shelf) {
        const WeightSpec& weight = (*program)[projection.weight];
        const int from = std::max(first, start);
        const int count = std::min(end, start + weight.rows) - from;
        if (count > 0) {
          const QuantizedRows rows =
              source.read_quantized(weight, {from - start, count}, {0, weight.columns});
          for (int row = 0, output = from - first; row < count; ++row, ++output) {
            factors[output] = rows.factor(row);
            put_in_band(rows, row, place + output % band_outputs(),
                        buffer + bands.offset(output / band_outputs(), 0));
          }
        }
        start += weight.rows;
      }
      copy_up(layer.factors + first, factors, (end - first) * sizeof(float), stream);
      factors += end - first;
      place += band_outputs();
    }
    copy_up(to + bands.offset(first / band_outputs(), 0), buffer, band_bytes(), stream);
  }
};

}  // namespace

Stack stack_of(const op::Linear& linear) {
  if (linear.gated) return {{linear.projections[0]}, {linear.projections[1]}};
  return {linear.projections};
}

Weights::Weights(const Program& program, DType dtype, Arena& arena, HostWeights* host)
    : program_(program), dtype_(dtype), arena_(arena), host_(host) {
  double bytes = 0;
  for (const WeightSpec& weight : program.weights) bytes += weight.bytes(dtype);
  require_memory(static_cast<size_t>(bytes) - (host != nullptr ? host->spared_bytes() : 0),
                 kPurpose);
}

HostWeights::Place Weights::place(WeightId first, size_t bytes) {
  if (const auto on_host = host_ != nullptr ? host_->place(first, bytes) : std::nullopt)
    return *on_host;
  std::byte* memory = arena_.allocate(bytes, kPurpose);
  return {memory, memory};
}

Matrix Weights::matrix(const Stack& stack, bool gated) {
  std::vector<WeightId> ids;
  const size_t rows = lay_out(
      program_, stack, [&](const op::Projection& one, size_t) { ids.push_back(one.weight); });
  if (const auto found = placed_.find(ids); found != placed_.end()) return found->second;
  if (program_[ids.front()].quantization) return placed_[ids] = quantized(stack, gated, rows);
  const size_t pitch = pitch_bytes(program_[ids.front()].columns);
  const HostWeights::Place memory = place(ids.front(), rows * pitch);
  lay_out(program_, stack, [&](const op::Projection& one, size_t row) {
    schedule(one.weight, dtype_, memory.stored + row * pitch, pitch);
  });
  return placed_[ids] = {memory.read};
}

Matrix Weights::quantized(const Stack& stack, bool gated, size_t padded_rows) {
  const WeightSpec& leader = program_[stack[0][0].weight];
  const Scheme& scheme = leader.quantization->scheme;
  const size_t matrices = stack.size() / (gated ? 2 : 1);
  const auto pitch = static_cast<int>(padded_rows / stack.size());
  auto* factors = arena_.allocate<float>(padded_rows, kPurpose);
  const Bands bands{.scheme = scheme,
                    .common = static_cast<int>(std::ranges::find(kCommonSchemes, scheme) -
                                               kCommonSchemes.begin()),
                    .slab_bytes = slab_bytes(scheme),
                    .slabs = ceil_div(leader.columns, kSlab),
                    .count = ceil_div(pitch, gated ? kBandRows / 2 : kBandRows),
                    .factors = factors,
                    .orders = orders(std::span(stack).first(matrices)),
                    .takes_fp8 = leader.quantization->rounds_inputs && suits_fp8_cores(scheme),
                    .input_scale = leader.quantization->input_scale};
  const size_t matrix_bytes = bands.offset(bands.count, 0);
  const HostWeights::Place memory = place(stack[0][0].weight, matrices * matrix_bytes);
  for (size_t matrix = 0; matrix < matrices; ++matrix) {
    BandUpload upload{
        .program = &program_, .bands = bands, .to = memory.stored + matrix * matrix_bytes};
    for (size_t shelf = matrix; shelf < stack.size(); shelf += matrices)
      upload.layers.push_back({stack[shelf], factors + shelf * pitch});
    for (upload.first = 0; upload.first < pitch; upload.first = upload.end) {
      upload.end = std::min(pitch, upload.first + kQuantizedRowsAtOnce);
      uploads_.push_back({upload.bytes(), upload});
    }
  }
  return {memory.read, bands};
}

const int* Weights::orders(std::span<const Shelf> shelves) {
  const auto order_of = [&](const Shelf& shelf) {
    return program_[shelf[0].weight].quantization->order.get();
  };
  if (std::ranges::none_of(shelves, order_of)) return nullptr;
  std::vector<int> usual(program_[shelves[0][0].weight].columns);
  std::iota(usual.begin(), usual.end(), 0);
  std::vector<int> all;
  for (const Shelf& shelf : shelves) {
    const std::vector<int>& order = order_of(shelf) != nullptr ? *order_of(shelf) : usual;
    all.insert(all.end(), order.begin(), order.end());
  }
  int* memory = arena_.allocate<int>(all.size(), kPurpose);
  check(cudaMemcpy(memory, all.data(), all.size() * sizeof(int), cudaMemcpyHostToDevice),
        "copying weights");
  return memory;
}

const void* Weights::biases(const Stack& stack) {
  bool has_any = false;
  const size_t rows = lay_out(
      program_, stack, [&](const op::Projection& one, size_t) { has_any |= one.bias.has_value(); });
  if (!has_any) return nullptr;
  const size_t size = size_of(dtype_);
  std::byte* memory = arena_.allocate(rows * size, kPurpose);
  lay_out(program_, stack, [&](const op::Projection& one, size_t row) {
    if (one.bias) schedule(*one.bias, dtype_, memory + row * size, rows * size);
  });
  return memory;
}

const void* Weights::tensor(std::optional<WeightId> id) {
  return id ? matrix({Shelf{op::Projection{*id}}}).data : nullptr;
}

const float* Weights::floats(std::optional<WeightId> id) {
  if (!id) return nullptr;
  const size_t pitch = program_[*id].columns * sizeof(float);
  std::byte* memory = arena_.allocate(program_[*id].rows * pitch, kPurpose);
  schedule(*id, DType::f32, memory, pitch);
  return reinterpret_cast<const float*>(memory);
}

NormArgs Weights::norm(const std::optional<Norm>& norm) {
  return norm ? NormArgs{tensor(norm->scale), norm->epsilon, norm->offset} : NormArgs{};
}

void Weights::schedule(WeightId id, DType type, std::byte* to, size_t pitch) {
  const WeightSpec& weight = program_[id];
  const size_t width = weight.columns * size_of(type);
  const int most = std::max(1, static_cast<int>(kTransferBytes / width));
  for (int first = 0; first < weight.rows; first += most) {
    const size_t rows = std::min(most, weight.rows - first);
    uploads_.push_back({rows * width, [=, &weight](const WeightSource& source, std::byte* buffer,
                                                   cudaStream_t stream) {
                          source.read(weight, first, type, {buffer, rows * width});
                          check(cudaMemcpy2DAsync(to + first * pitch, pitch, buffer, width, width,
                                                  rows, cudaMemcpyDefault, stream),
                                "copying weights");
                        }});
  }
}

}  // namespace quire::cuda
