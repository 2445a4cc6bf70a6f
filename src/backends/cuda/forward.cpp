#include "backends/cuda/forward.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/cuda/kernels/drafts.h"
#include "backends/cuda/kernels/gather.h"

namespace quire::cuda {
namespace {

constexpr std::string_view kTables = "the model's tables";

State allocate_state(const StepLimits& limits, const CacheLayout& layout, const Division& division,
                     Arena& arena) {
  constexpr std::string_view kPurpose =
      "running requests (--max-num-seqs and --max-model-len set their size)";
  const int64_t token_pitch = int64_t{limits.context} + 1;
  const int64_t table_pitch = std::max<int64_t>(
      layout.windows.empty() ? 0 : ceil_div(token_pitch, limits.page_size), layout.state_pages);
  State state{.rows = {.settings = arena.allocate<RowSettings>(limits.rows, kPurpose),
                       .progress = arena.allocate<Progress>(limits.rows, kPurpose),
                       .tokens = arena.allocate<TokenId>(limits.rows * token_pitch, kPurpose),
                       .pages = arena.allocate<PageId>(limits.rows * table_pitch * layout.tables(),
                                                       kPurpose),
                       .token_pitch = token_pitch,
                       .table_pitch = table_pitch,
                       .tables = layout.tables(),
                       .page_shift = std::countr_zero<unsigned>(limits.page_size)},
              .places = arena.allocate<TokenPlace>(limits.tokens, kPurpose),
              .spans = arena.allocate<SpanPlace>(limits.rows, kPurpose),
              .parts = arena.allocate<DecodePart>(
                  division.most_parts(Division::most_contexts(limits)), kPurpose),
              .tiles = arena.allocate<QueryTile>(division.most_tiles(limits), kPurpose),
              .tasks = arena.allocate<OutputTask>(limits.outputs, kPurpose),
              .drawn = arena.allocate<TokenId>(limits.outputs, kPurpose),
              .rounds = arena.allocate<RoundTask>(limits.rows, kPurpose),
              .token_tiles =
                  arena.allocate<AdapterTile>(division.most_adapter_tiles(limits.tokens), kPurpose),
              .output_tiles = arena.allocate<AdapterTile>(
                  division.most_adapter_tiles(limits.outputs), kPurpose),
              .mailbox = arena.allocate<Mailbox>(1, kPurpose)};
  if (!division.lists_marks) return state;
  state.marks = arena.allocate<TokenMark>(limits.tokens, kPurpose);
  state.other_parts =
      arena.allocate<DecodePart>(division.most_parts(Division::most_contexts(limits)), kPurpose);
  state.other_tiles = arena.allocate<QueryTile>(division.most_tiles(limits), kPurpose);
  return state;
}

}  // namespace

Forward::Forward(Program program, const WeightSource& source, const CompileOptions& options,
                 const Queue& queue, const Peers& peers)
    : program_(std::move(program)),
      plan_(plan_memory(program_)),
      readers_(count_readers(program_)),
      limits_(options.limits),
      queue_(queue),
      cache_(program_, options),
      features_(program_, options),
      attention_(queue, program_, options),
      state_(allocate_state(limits_, cache_.layout(), division(), arena_)),
      linear_(queue, options.batch_invariant),
      adapters_(queue, program_, options),
      mixture_(queue, program_, limits_, adapters_),
      peers_(queue, peers, program_, options),
      host_weights_(program_, queue, options.host_weight_bytes),
      speculates_(options.speculation.drafts > 0) {
  Weights weights(program_, queue.dtype, arena_, &host_weights_);
  allocate_activations();
  for (const RopeSpec& rope : program_.ropes) {
    ropes_.push_back({arena_.upload(rope.frequencies, kTables),
                      static_cast<int>(rope.frequencies.size()), rope.scale,
                      rope.axes.empty() ? nullptr : arena_.upload(rope.axes, kTables),
                      state_.marks});
  }
  if (program_.drafter && !program_.drafter->vocabulary.empty())
    draft_vocabulary_ = arena_.upload(program_.drafter->vocabulary, kTables);
  for (const Op& op : program_.ops) {
    launches_.push_back(std::visit([&](const auto& any) { return bind(any, weights); }, op));
  }
  linear_.allocate();
  adapters_.allocate();
  weights.load(source);
  check(cudaDeviceSynchronize(), "loading the model");
}

void Forward::allocate_activations() {
  for (int i = 0; i < std::ssize(plan_.buffers); ++i) {
    const bool wide = std::ranges::any_of(program_.exports(), [&](ValueId id) {
      return plan_.buffer_of[raw(id)] == i && program_.is_wide(id);
    });
    const ValueSpec& value = plan_.buffers[i];
    const size_t row_bytes = pitch_of(value.width) * size_of(wide ? DType::f32 : queue_.dtype);
    buffers_.push_back(arena_.allocate(limits_.most_rows(value) * row_bytes, kActivations));
  }
  size_t heads = 0;
  for (const op::Scan* op : program_.all<op::Scan>()) heads = std::max<size_t>(heads, op->heads);
  if (division().only_tiles) return;
  chunks_ = arena_.allocate(heads * most_chunks(limits_.tokens, limits_.rows) * kChunkBytes,
                            kActivations);
}

void Forward::send_result(int outputs) const {
  send_vectors(queue_, {outputs, program_[program_.result].width}, state_, buffer(program_.result),
               program_.is_wide(program_.result));
}

void Forward::keep_result(int outputs, const Features& features) const {
  keep_features(queue_, outputs, pass_, buffer(program_.result), program_.is_wide(program_.result),
                features.memory());
}

void Forward::run(const Shape& shape, const std::function<void()>& after_each) {
  if (shape.token_tiles > 0) adapters_.start_step();
  host_weights_.begin_step();
  run(0, program_.model_ops(), shape, after_each);
}

void Forward::take_over(int tokens, const Shape& shape) const {
  for (const ValueId id : program_.taken_over)
    peers_.take_over({tokens, program_[id].width}, shape.tokens, buffer(id));
}

void Forward::hand_on(int tokens) const {
  for (const ValueId id : program_.handed_on)
    peers_.hand_on({tokens, program_[id].width}, buffer(id));
}

void Forward::run_drafter(const Shape& shape) {
  run(program_.model_ops(), launches_.size(), shape, {});
  if (shape.outputs == 0) return;
  const Drafter& drafter = *program_.drafter;
  PickArgs args{static_cast<const float*>(buffer(drafter.logits)),
                pitch_of(program_[drafter.logits].width), program_.draft_choices(),
                draft_vocabulary_};
  if (drafter.head) {
    args.carried = buffer(drafter.head->carried);
    args.features = buffer(drafter.head->features);
    args.width = program_[drafter.head->features].width;
  }
  pick_drafts(queue_, args, state_, shape.outputs);
}

// The kernels read the spans before they wait, so the first must not start early.
void Forward::rewind(const Shape& shape) const {
  for (const auto& replay : replays_)
    replay(&replay == &replays_[0] ? queue_.serial() : queue_, shape);
}

void Forward::run(size_t first, size_t end, const Shape& shape,
                  const std::function<void()>& after_each) {
  for (size_t i = first; i < end; ++i) {
    const ValueSpec& out = program_[output_of(program_.ops[i])];
    const int rows = out.rows == ValueSpec::Rows::tokens ? shape.tokens : shape.outputs;
    host_weights_.before_op(i);
    if (rows > 0) launches_[i]({rows, out.width}, shape);
    host_weights_.after_op(i);
    if (after_each) after_each();
  }
}

AdapterTiles Forward::tiles_of(ValueId value, const Shape& shape) const {
  if (program_[value].rows == ValueSpec::Rows::tokens)
    return {state_.token_tiles, shape.token_tiles};
  return {state_.output_tiles, shape.output_tiles};
}

const LinearArgs* Forward::linear_at(size_t index, int rows) {
  const auto found = linears_.find(index);
  if (found == linears_.end()) return nullptr;
  found->second.rows = rows;
  return &found->second;
}

}  // namespace quire::cuda
