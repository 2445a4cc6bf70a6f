#include "program/sharding/parts.h"

#include <algorithm>

#include "program/sharding/tensor_plan.h"

namespace quire {
namespace {

// Calls `visit(index, run)` for each run of the whole's rows among those of a part.
template <typename Visit>
void each_run(const WeightPart& part, Range rows, const Visit& visit) {
  if (part.outputs.empty()) return visit(0, rows);
  const std::span outputs = rows.of(part.outputs);
  for (int index = 0, count = 0; index < rows.count; index += count) {
    count = 1;
    while (index + count < rows.count && outputs[index + count] == outputs[index] + count) ++count;
    visit(index, Range{outputs[index], count});
  }
}

// Of a matrix whose rows have this many bytes. No rows at all takes every one.
std::vector<std::byte> pick_rows(std::span<const std::byte> matrix, size_t row_bytes,
                                 const std::vector<int>& rows) {
  if (rows.empty()) return {matrix.begin(), matrix.end()};
  std::vector<std::byte> picked;
  picked.reserve(rows.size() * row_bytes);
  for (const int row : rows) append(picked, matrix.subspan(row * row_bytes, row_bytes));
  return picked;
}

LowRank part_of(const LowRank& whole, const WeightSpec& weight, bool is_table, size_t element) {
  const WeightPart& part = *weight.part;
  const size_t rank_bytes = whole.rank * element;
  if (is_table) {
    const Columns columns = columns_in({part.first_input, weight.columns});
    return {whole.rank, whole.down, pick_rows(whole.up, rank_bytes, columns)};
  }
  LowRank own{.rank = whole.rank, .up = pick_rows(whole.up, rank_bytes, part.outputs)};
  const size_t row_bytes = whole.down.size() / whole.rank;
  for (size_t at = part.first_input * element; at < whole.down.size(); at += row_bytes)
    append(own.down, std::span(whole.down).subspan(at, weight.columns * element));
  return own;
}

Site whole_site(Site site, const Program& own) {
  return {WeightId{own[site.weight].part->whole}, site.is_table};
}

}  // namespace

void PartSource::read(const WeightSpec& weight, int first_row, DType type,
                      std::span<std::byte> out) const {
  if (!weight.part) return source_.read(weight, first_row, type, out);  // An encoder's.
  const WeightPart& part = *weight.part;
  const WeightSpec& whole = whole_.weights[part.whole];
  if (weight.role != WeightSpec::Role::matrix) {
    std::vector<std::byte> all(whole.columns * size_of(type));
    source_.read(whole, 0, type, all);
    std::ranges::copy(pick_rows(all, size_of(type), part.outputs), out.begin());
    return;
  }
  const size_t row_bytes = weight.columns * size_of(type);
  each_run(part, {first_row, static_cast<int>(out.size() / row_bytes)}, [&](int index, Range run) {
    const std::span own = out.subspan(index * row_bytes, run.count * row_bytes);
    if (weight.columns == whole.columns) return source_.read(whole, run.first, type, own);
    source_.read_columns(whole, run.first, {part.first_input, weight.columns}, type, own);
  });
}

QuantizedRows PartSource::read_quantized(const WeightSpec& weight, Range rows,
                                         Range columns) const {
  const WeightPart& part = *weight.part;
  QuantizedRows own(weight.quantization->scheme, rows.count, columns.count);
  each_run(part, rows, [&](int index, Range run) {
    const QuantizedRows read = source_.read_quantized(
        whole_.weights[part.whole], run, {part.first_input + columns.first, columns.count});
    for (int row = 0; row < run.count; ++row) own.copy_row(index + row, read, row);
  });
  return own;
}

AdapterLimits part_of(const AdapterLimits& limits, const Program& own) {
  std::set<Site> sites = adaptable_sites(own);
  std::erase_if(sites, [&](Site site) { return !limits.sites.contains(whole_site(site, own)); });
  return {limits.slots, limits.rank, std::move(sites)};
}

Adapter part_of(const Adapter& adapter, const Program& own, DType dtype) {
  Adapter part{adapter.serial, adapter.name};
  for (const Site site : adaptable_sites(own)) {
    if (const LowRank* whole = adapter.find(whole_site(site, own)))
      part.parts.emplace(site, part_of(*whole, own[site.weight], site.is_table, size_of(dtype)));
  }
  return part;
}

}  // namespace quire
