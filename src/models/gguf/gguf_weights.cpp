#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/decoder.h"
#include "models/forwarded_weights.h"
#include "models/gguf/gguf_model.h"
#include "models/gguf/original_names.h"

namespace quire::models {
namespace {

// llama.cpp turns neighbours in Llama's heads, where transformers turns halves.
class InterleavedHeads final : public ForwardedWeights {
 public:
  InterleavedHeads(std::unique_ptr<Weights> stored, int head_dim)
      : ForwardedWeights(std::move(stored)), head_dim_(head_dim) {}

  void read(const WeightSpec& weight, int first_row, DType type,
            std::span<std::byte> out) const override {
    ForwardedWeights::read(restored(weight), first_row, type, out);
  }

  void read_columns(const WeightSpec& weight, int first_row, Range columns, DType type,
                    std::span<std::byte> out) const override {
    ForwardedWeights::read_columns(restored(weight), first_row, columns, type, out);
  }

  QuantizedRows read_quantized(const WeightSpec& weight, Range rows, Range columns) const override {
    return ForwardedWeights::read_quantized(restored(weight), rows, columns);
  }

 private:
  WeightSpec restored(const WeightSpec& weight) const {
    if (weight.name.find(".q_proj.") == std::string::npos &&
        weight.name.find(".k_proj.") == std::string::npos)
      return weight;
    if (weight.view || head_dim_ % 2 != 0 || weight.outputs() % head_dim_ != 0)
      throw Error("the config names a family whose {} is not that of the GGUF file", weight.name);
    return weight.picked(
        in_each_head(weight.outputs() / head_dim_, head_dim_, neighbours_to_halves(head_dim_)));
  }

  int head_dim_;
};

// Gemma's family adds the 1 itself.
class RaisedNorms final : public ForwardedWeights {
 public:
  using ForwardedWeights::ForwardedWeights;

  void read(const WeightSpec& weight, int first_row, DType type,
            std::span<std::byte> out) const override {
    if (!weight.name.ends_with("norm.weight"))
      return ForwardedWeights::read(weight, first_row, type, out);
    std::vector<float> values(out.size() / size_of(type));
    const std::span bytes = std::as_writable_bytes(std::span(values));
    ForwardedWeights::read(weight, first_row, DType::f32, bytes);
    for (float& value : values) value -= 1;
    convert(bytes, DType::f32, out, type);
  }
};

}  // namespace

std::unique_ptr<Weights> gguf_weights(std::shared_ptr<const hub::Gguf> gguf, const Config& config) {
  const QuantizationSettings settings = read_quantization(config);
  if (settings.method != QuantizationSettings::Method::gguf)
    config.refuse("quantization_config", "a GGUF file tells its own types");
  const GgufArchitecture architecture = find_gguf_architecture(*gguf);
  std::string place = gguf->name();
  hub::Checkpoint::Tensors tensors = under_original_names(*gguf, architecture);
  std::unique_ptr<Weights> stored =
      stored_weights(std::move(place), std::move(tensors), std::move(gguf), settings);
  if (architecture.gemma_norms) return std::make_unique<RaisedNorms>(std::move(stored));
  if (!architecture.interleaves) return stored;
  const int usual = config.count("hidden_size") / config.count("num_attention_heads");
  return std::make_unique<InterleavedHeads>(std::move(stored), config.count("head_dim", usual));
}

}  // namespace quire::models
