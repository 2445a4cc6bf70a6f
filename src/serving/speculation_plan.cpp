#include "serving/speculation_plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/rounding.h"
#include "models/gguf/gguf_model.h"
#include "serving/quantization_plan.h"

namespace quire::serving {
namespace {

using Method = SpeculationOptions::Method;
using models::DraftKind;

constexpr int kUsualLookupDrafts = 16;
constexpr int kUsualNetworkDrafts = 4;

class BothCheckpoints final : public WeightSource {
 public:
  BothCheckpoints(const WeightSource& model, const WeightSource* drafter)
      : model_(model), drafter_(drafter) {}

  void read(const WeightSpec& weight, int first_row, DType type,
            std::span<std::byte> out) const override {
    source_of(weight).read(weight, first_row, type, out);
  }

  void read_columns(const WeightSpec& weight, int first_row, Range columns, DType type,
                    std::span<std::byte> out) const override {
    source_of(weight).read_columns(weight, first_row, columns, type, out);
  }

  QuantizedRows read_quantized(const WeightSpec& weight, Range rows, Range columns) const override {
    return source_of(weight).read_quantized(weight, rows, columns);
  }

 private:
  const WeightSource& source_of(const WeightSpec& weight) const {
    return weight.is_drafts ? *drafter_ : model_;
  }

  const WeightSource& model_;
  const WeightSource* drafter_;
};

std::string_view name_of(DraftKind kind) {
  return std::array{"draft_model", "eagle", "eagle3", "mtp"}.at(static_cast<size_t>(kind));
}

}  // namespace

SpeculationPlan::SpeculationPlan(const EngineOptions& options) : options_(options.speculation) {
  const Method method = options_.method;
  if (method == Method::none) return;
  if (!options_.drafts)
    options_.drafts = method == Method::lookup ? kUsualLookupDrafts : kUsualNetworkDrafts;
  // A short n-gram seldom goes on for long, so only one of the full length gets all the drafts.
  if (Lookup& lookup = options_.lookup; method == Method::lookup && !lookup.votes) {
    lookup.drafts_per_token = static_cast<float>(ceil_div(*options_.drafts, lookup.longest));
  }
  if (method == Method::mtp) kind_ = DraftKind::mtp;
  if (method == Method::lookup || method == Method::mtp) return;

  try {
    open_checkpoint(options);
  } catch (const Error& fault) {
    throw Error("the model of --speculative-config: {}", fault.what());
  }
  DraftKind found = models::recognize_drafter(*config_, *weights_);
  if (found == DraftKind::mtp) {
    const bool is_served = options_.model == options.model.name && method != Method::draft_model;
    if (!is_served) found = DraftKind::model;
  }
  kind_ = method == Method::eagle         ? DraftKind::eagle
          : method == Method::eagle3      ? DraftKind::eagle3
          : method == Method::draft_model ? DraftKind::model
                                          : found;
  // Random weights do not show what they are.
  if (kind_ != found && !options.random_weights) {
    log::warning("The method of speculation is {}, but {} is a checkpoint for {}: using that",
                 name_of(*kind_), options_.model, name_of(found));
    kind_ = found;
  }
  if (kind_ == DraftKind::mtp) weights_.reset();
}

void SpeculationPlan::open_checkpoint(const EngineOptions& options) {
  hub::ModelReference reference = options.model;
  reference.name = options_.model;
  reference.revision =
      options_.revision.empty() ? hub::ModelReference().revision : options_.revision;
  const std::filesystem::path path =
      hub::resolve(reference, options.random_weights ? hub::Files::text : hub::Files::all);
  const auto gguf = hub::is_gguf(path) ? std::make_shared<const hub::Gguf>(path) : nullptr;
  config_ = gguf ? models::gguf_config(*gguf, "") : models::Config::read(path / "config.json");

  const QuantizationPlan quantization(*config_, {.quantization = options_.quantization});
  weights_ =
      quantization.convert(options.random_weights ? models::random_weights(quantization.stored)
                           : gguf ? models::gguf_weights(gguf, *config_)
                                  : models::stored_weights(path.string(), hub::open_tensors(path),
                                                           nullptr, quantization.stored));
}

std::optional<models::Model> SpeculationPlan::add_drafter(const Program& target,
                                                          const models::Config& config,
                                                          const models::Weights& weights,
                                                          const models::Purpose& purpose) const {
  if (options_.method != Method::none && target.pools)
    throw Error("--speculative-config needs a model that generates, and this one pools");
  if (options_.method != Method::none && target.needs_source())
    throw Error("--speculative-config is not supported with a model that transcribes");
  if (!kind_) return std::nullopt;
  try {
    return models::add_drafter(
        target, {*kind_, weights_ ? *config_ : config, weights_ ? *weights_ : weights}, purpose);
  } catch (const Error& fault) {
    throw Error("--speculative-config, with the method {}: {}", name_of(*kind_), fault.what());
  }
}

std::unique_ptr<WeightSource> SpeculationPlan::source(const WeightSource& weights) const {
  return std::make_unique<BothCheckpoints>(weights, weights_.get());
}

Speculation SpeculationPlan::for_backend() const {
  if (options_.method == Method::none) return {};
  return {*options_.drafts, kind_ ? std::nullopt : std::optional(options_.lookup)};
}

engine::SpeculationConfig SpeculationPlan::for_engine(const models::Model& whole,
                                                      const DeviceInfo& device) const {
  using enum engine::SpeculationConfig::Proposer;
  if (options_.method == Method::none) return {};
  engine::SpeculationConfig config{.drafts = *options_.drafts,
                                   .proposer = !kind_                      ? lookup
                                               : kind_ == DraftKind::model ? model
                                                                           : head,
                                   .adapts = options_.adapts,
                                   .keeps_answers = !kind_ && options_.lookup.corpus_tokens > 0,
                                   .doubling_tokens = device.doubling_tokens};
  if (kind_ && !whole.can_exceed_context) config.context = whole.context;
  config.context = std::min(config.context, options_.context.value_or(config.context));
  return config;
}

}  // namespace quire::serving
