#include "cli/bench/uniform_step.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"
#include "serving/reloader.h"

namespace quire::cli::bench {
namespace {

// A row keeps all its pages, and its state in one bank.
std::vector<int> table_sizes(const serving::LoadedModel& model, StepShape shape) {
  const CacheLayout& layout = model.scheduler.layout;
  std::vector sizes(layout.windows.size(),
                    ceil_div(shape.context, model.scheduler.limits.page_size));
  sizes.push_back(layout.state_pages);
  return sizes;
}

Step give_rows(const serving::LoadedModel& model, StepShape shape, Sampling sampling,
               Random& random) {
  const std::vector<int> tables = table_sizes(model, shape);
  Step step;
  int row = 0;
  int page = 0;
  for (const Job& job :
       random_jobs(shape.sequences, {shape.context, 1}, model.vocab_size, random)) {
    sampling.seed = random();
    step.setups.push_back(
        {RowId{row}, {row * shape.context, shape.context}, shape.context, sampling});
    step.tokens.insert(step.tokens.end(), job.prompt.begin(), job.prompt.end());
    for (int table = 0; table < std::ssize(tables); ++table) {
      for (int i = 0; i < tables[table]; ++i) {
        step.grants.push_back({RowId{row}, i, PageId{page++}, table});
      }
    }
    ++row;
  }
  return step;
}

// Of the highest rank, on all but the embeddings and the head.
void fill_slots(serving::LoadedModel& model, Random& random) {
  const AdapterLimits& limits = model.reloader->options().adapters;
  const auto noise = [&](int rows) {
    std::vector<float> values(static_cast<size_t>(rows) * limits.rank);
    for (float& value : values) value = 1e-4F * (static_cast<float>(random() % 201) - 100);
    std::vector<std::byte> bytes(values.size() * size_of(model.dtype));
    convert(std::as_bytes(std::span(values)), DType::f32, bytes, model.dtype);
    return bytes;
  };
  Adapter adapter{1, "random"};
  for (const Site site : limits.sites) {
    const WeightSpec& weight = model.program[site.weight];
    if (site.is_table || weight.rows == model.vocab_size) continue;
    adapter.parts[site] = {limits.rank, noise(weight.columns), noise(weight.rows)};
  }
  for (int slot = 0; slot < limits.slots; ++slot) model.executable().load_adapter(slot, adapter);
}

}  // namespace

std::string StepShape::name() const {
  const char* kind = verifies ? "verify" : new_tokens == 1 ? "decode" : "prefill";
  return fmt::format("{} {} x {}", kind, sequences, context);
}

void check_fits(const serving::LoadedModel& model, StepShape shape) {
  const StepLimits& limits = model.scheduler.limits;
  const auto require = [&](int64_t needed, int64_t limit, std::string_view what) {
    if (needed <= limit) return;
    throw Error("{} needs {} {}, and the limit is {}", shape.name(), needed, what, limit);
  };
  const int64_t sequences = shape.sequences;
  require(sequences, limits.rows, "sequences (--max-num-seqs)");
  require(shape.context, limits.context, "tokens of context (--max-model-len)");
  require(sequences * shape.new_tokens, limits.tokens,
          "tokens in a step (--max-num-batched-tokens)");
  if (shape.verifies) require(sequences * shape.new_tokens, limits.doubtful(), "tokens to verify");
  const std::vector<int> tables = table_sizes(model, shape);
  require(sequences * std::reduce(tables.begin(), tables.end()), model.scheduler.pages,
          "pages of cache");
}

Step prepare_step(serving::LoadedModel& model, StepShape shape, const Sampling& sampling,
                  Random& random) {
  Step step = give_rows(model, shape, sampling, random);
  int room = model.scheduler.limits.tokens;
  const auto flush = [&] {
    model.executable().launch(std::exchange(step, {}));
    model.executable().collect();
    room = model.scheduler.limits.tokens;
  };
  const int start = shape.context - shape.new_tokens;
  std::vector<Span> spans;
  for (int row = 0; row < shape.sequences; ++row) {
    for (int position = 0; position < start;) {
      const int length = std::min(room, start - position);
      step.spans.push_back({RowId{row}, position, length, 0, false});
      position += length;
      room -= length;
      if (room == 0) flush();
    }
    spans.push_back({RowId{row}, start, shape.new_tokens, 1, !model.program.pools});
    if (!shape.verifies) continue;
    // The CPU has no kernels of their own for drafts, and would skip those that are not proposed.
    spans.back().outputs = shape.new_tokens;
    if (model.backend().device().accelerator) spans.back().ahead.drafts = shape.new_tokens - 1;
  }
  if (!step.spans.empty()) flush();
  if (const int slots = model.scheduler.adapter_slots; slots > 0) {
    fill_slots(model, random);
    for (Span& span : spans) span.adapter = raw(span.row) % slots;
  }
  step.spans = spans;
  flush();
  return {.spans = std::move(spans)};
}

}  // namespace quire::cli::bench
