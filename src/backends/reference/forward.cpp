#include "backends/reference/forward.h"

#include <algorithm>

#include "base/dtype.h"

namespace quire::reference {
namespace {

std::vector<Matrix> load(const Program& program, const WeightSource& source, DType type) {
  std::vector<Matrix> weights;
  for (const WeightSpec& weight : program.weights) {
    Matrix& matrix = weights.emplace_back(weight.rows, Vector(weight.columns));
    if (weight.quantization) {
      const QuantizedRows rows =
          source.read_quantized(weight, {0, weight.rows}, {0, weight.columns});
      for (int row = 0; row < weight.rows; ++row)
        rows.dequantize(row, weight.quantization->order.get(), matrix[row]);
      continue;
    }
    std::vector<std::byte> stored(weight.columns * size_of(type));
    for (int row = 0; row < weight.rows; ++row) {
      source.read(weight, row, type, stored);
      convert(stored, type, std::as_writable_bytes(std::span(matrix[row])), DType::f32);
    }
  }
  return weights;
}

CachePlan plan_of(const Program& program) {
  std::vector<CachePiece> pieces;
  pieces.reserve(program.caches.size());
  for (const CacheSpec& cache : program.caches) pieces.push_back({cache.window, 1});
  return plan_cache(pieces, program.is_recurrent() ? 1 : 0, 1);
}

template <typename Elements>
auto part_of(Elements& row, size_t index, size_t size) {
  return std::span(row).subspan(index * size, size);
}

void append(Vector& row, std::span<const float> more) {
  row.insert(row.end(), more.begin(), more.end());
}

}  // namespace

Forward::Forward(const Program& program, const WeightSource& source, const CompileOptions& options)
    : program_(program),
      page_size_(options.limits.page_size),
      layers_(load(program, source, options.dtype)),
      plan_(plan_of(program)),
      values_(program.values.size()),
      media_(options.media) {
  if (program.encoder)
    encoder_ = std::make_unique<Forward>(*program.encoder, source,
                                         CompileOptions{options.dtype, media_.step});
}

const Matrix& Forward::run(const Step& step, const std::vector<Row>& rows) {
  if (!step.encodings.empty()) encode(step.encodings);
  tokens_.clear();
  for (const Span& span : step.spans) {
    for (int i = 0; i < span.length; ++i)
      tokens_.push_back(
          {&rows.at(raw(span.row)), &span, span.position + i, span.mark(step.marks, i)});
  }
  for (const Op& op : program_.ops) {
    values_[raw(output_of(op))] = std::visit([&](const auto& any) { return run(any); }, op);
  }
  return value(program_.result);
}

Matrix Forward::plus(Matrix sum, std::optional<ValueId> other) const {
  for (size_t t = 0; other && t < sum.size(); ++t) {
    for (size_t i = 0; i < sum[t].size(); ++i) sum[t][i] += value(*other)[t][i];
  }
  return sum;
}

Matrix Forward::run(const op::Embed& op) const {
  const Matrix& table = layers_.weight(op.table);
  Matrix out;
  for (const auto& [row, span, position, mark] : tokens_) {
    const auto earlier = std::span(row->tokens).first(position);
    const int index = row_in_table(
        op, static_cast<int>(table.size()), row->tokens.at(position), position, row->second_segment,
        [&](TokenId one) { return static_cast<int>(std::ranges::count(earlier, one)); });
    for (float& x : out.emplace_back(table.at(index))) x *= op.scale;
  }
  return out;
}

Matrix Forward::run(const op::Normalize& op) const {
  Matrix out = value(op.in);
  for (Vector& x : out) {
    const size_t size = x.size() / op.groups;
    for (int i = 0; i < op.groups; ++i) layers_.normalize(op.norm, part_of(x, i, size), i * size);
  }
  return plus(out, op.residual);
}

Matrix Forward::run(const op::Activate& op) const {
  Matrix out = value(op.value.value_or(op.in));
  for (size_t t = 0; t < out.size(); ++t) {
    const Vector& in = value(op.in)[t];
    for (size_t i = 0; i < out[t].size(); ++i) {
      out[t][i] = gate(op.activation, in[i % in.size()], op.value ? out[t][i] : 1);
    }
  }
  return out;
}

Matrix Forward::run(const op::Slice& op) const {
  Matrix out;
  for (const Vector& x : value(op.in)) {
    append(out.emplace_back(), std::span(x).subspan(op.first, program_[op.out].width));
  }
  return out;
}

Matrix Forward::run(const op::Join& op) const {
  Matrix out = value(op.left);
  for (size_t t = 0; t < out.size(); ++t) append(out[t], value(op.right)[t]);
  return out;
}

Matrix Forward::run(const op::Linear& op) const {
  Matrix out;
  for (Vector x : value(op.in)) {
    layers_.normalize(op.norm, x);
    if (op.gated) {
      out.push_back(layers_.gated(op.activation, op.projections[0], op.projections[1], x));
      continue;
    }
    Vector& y = out.emplace_back();
    for (const op::Projection& projection : op.projections)
      append(y, layers_.project(projection, x));
    for (float& element : y) element = activate(op.activation, element);
  }
  return plus(out, op.residual);
}

Matrix Forward::run(const op::HeadLinear& op) const {
  Matrix out;
  for (const Vector& x : value(op.in)) {
    Vector& y = out.emplace_back();
    for (size_t h = 0; h < op.weights.size(); ++h) {
      const auto head = part_of(x, h, x.size() / op.weights.size());
      append(y, head.first(op.kept));
      append(y, layers_.project({op.weights[h]}, head.subspan(op.kept)));
    }
  }
  return out;
}

std::tuple<CacheId, PageId, int> Forward::slot(CacheId cache, const Row& row, int position) const {
  const int table = plan_.places[raw(cache)].table;
  return {cache, row.pages.at({table, position / page_size_}), position % page_size_};
}

void Forward::store(const op::Attention& op, const Token& token, Vector keys_and_values) {
  const CacheSpec& cache = program_[op.cache];
  for (int h = 0; h < cache.heads; ++h) {
    const std::span<float> key = part_of(keys_and_values, h, cache.head_dim);
    layers_.normalize(op.key_norm, key.last(cache.value_dim()));
    if (op.rope) rotate(key, program_[*op.rope], token.position, token.mark);
    if (op.value_epsilon == 0) continue;
    layers_.normalize(Norm{.epsilon = op.value_epsilon},
                      part_of(keys_and_values, cache.heads + h, cache.head_dim));
  }
  if (cache.quantization) {
    const auto [type, key_scale, value_scale] = *cache.quantization;
    for (int i = 0; i < std::ssize(keys_and_values); ++i) {
      const float scale = i < cache.heads * cache.head_dim ? key_scale : value_scale;
      keys_and_values[i] = scale * from_fp8(to_fp8(keys_and_values[i] / scale, type), type);
    }
  }
  cache_[slot(op.cache, *token.row, token.position)] = std::move(keys_and_values);
}

Matrix Forward::run(const op::Attention& op) {
  const CacheSpec& cache = program_[op.cache];
  Matrix qkv = value(op.qkv);
  for (size_t t = 0; op.stores && t < qkv.size(); ++t) {
    const auto after_queries = qkv[t].begin() + ptrdiff_t{op.heads} * cache.head_dim;
    store(op, tokens_[t], op.latent ? value(*op.latent)[t] : Vector(after_queries, qkv[t].end()));
  }

  Matrix out(qkv.size());
  for (size_t t = 0; t < qkv.size(); ++t) {
    const auto& [row, span, position, mark] = tokens_[t];
    std::vector<const Vector*> past;
    const int first = op.in_windows ? mark.sees_from : first_visible(position, cache.window);
    const int end =
        op.causal || op.in_windows ? std::max(position + 1, mark.sees_until) : span->length;
    for (int p = first; p < end; ++p) {
      past.push_back(&cache_.at(slot(op.cache, *row, p)));
    }
    for (int h = 0; h < op.heads; ++h) {
      const std::span<float> query = part_of(qkv[t], h, cache.head_dim);
      layers_.normalize(op.query_norm, query);
      if (op.rope) rotate(query, program_[*op.rope], position, mark);
      const int key_head = h / (op.heads / cache.heads);
      std::vector<std::span<const float>> keys;
      std::vector<std::span<const float>> values;
      for (const Vector* stored : past) {
        keys.push_back(part_of(*stored, key_head, cache.head_dim));
        values.push_back(op.latent ? keys.back().last(cache.latent)
                                   : part_of(*stored, cache.heads + key_head, cache.head_dim));
      }
      const auto sink = op.sinks ? std::optional(layers_.element(*op.sinks, h)) : std::nullopt;
      append(out[t], attend(op, query, keys, values, sink));
    }
  }
  return out;
}

Matrix Forward::run(const op::Mixture& op) const {
  Matrix out;
  for (Vector x : value(op.in)) {
    layers_.normalize(op.norm, x);
    out.push_back(layers_.mix(op, x, op.router_in ? value(*op.router_in)[out.size()] : x));
  }
  return plus(out, op.residual);
}

Matrix& Forward::state_of(const Token& token, ValueId owner) {
  const auto key = [&](int bank) {
    return std::pair(owner, token.row->pages.at({layout().bank_table(bank), 0}));
  };
  Matrix& state = states_[key(token.span->state.to)];
  if (token.position == token.span->position) {
    state = token.position == 0 ? Matrix{} : states_.at(key(token.span->state.from));
  }
  return state;
}

Matrix Forward::run(const op::Convolve& op) {
  Matrix out;
  for (const Token& token : tokens_) {
    out.push_back(layers_.convolve(op, value(op.in)[out.size()], state_of(token, op.out)));
  }
  return out;
}

Matrix Forward::run(const op::Scan& op) {
  Matrix out;
  for (const Token& token : tokens_) {
    const size_t t = out.size();
    out.push_back(layers_.scan(op, value(op.qkv)[t], value(op.gates)[t], state_of(token, op.out)));
  }
  return out;
}

Matrix Forward::run(const op::SelectOutputs& op) const {
  const Matrix& in = value(op.in);
  Matrix out;
  for (size_t t = 0; t < tokens_.size(); ++t) {
    const Span& span = *tokens_[t].span;
    if (tokens_[t].position < span.position + span.length - span.outputs) continue;
    const size_t first = op.pool == Pool::last || span.outputs > 1 ? t : t + 1 - span.length;
    Vector& y = out.emplace_back(in[first]);
    if (op.pool != Pool::mean) continue;
    for (size_t i = 0; i < y.size(); ++i) {
      double sum = 0;
      for (size_t other = first; other <= t; ++other) sum += in[other][i];
      y[i] = static_cast<float>(sum / static_cast<double>(t + 1 - first));
    }
  }
  return out;
}

}  // namespace quire::reference
