#include "backends/cpu/rows.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"

namespace quire::cpu {

Rows::Rows(const StepLimits& limits, const CacheLayout& layout)
    : limits_(limits), rows_(limits.rows) {
  const size_t tokens = static_cast<size_t>(limits.context) + 1;
  const size_t table_size =
      std::max<size_t>(ceil_div(tokens, limits.page_size), layout.state_pages);
  const size_t pages = table_size * std::max(layout.tables(), 1);
  tokens_ = Reservation(rows_.size() * tokens * sizeof(TokenId));
  pages_ = Reservation(rows_.size() * pages * sizeof(PageId));
  for (size_t i = 0; i < rows_.size(); ++i) {
    rows_[i].tokens = {tokens_.as<TokenId>() + i * tokens, tokens};
    rows_[i].pages = {pages_.as<PageId>() + i * pages, pages};
    rows_[i].table_size = table_size;
  }
}

Row& Rows::at(RowId id) {
  QUIRE_CHECK(raw(id) >= 0 && raw(id) < limits_.rows);
  return rows_[raw(id)];
}

std::vector<Span> Rows::begin(const Step& step) {
  for (const RowSetup& setup : step.setups) {
    Row& row = at(setup.row);
    QUIRE_CHECK(setup.tokens.count <= std::ssize(row.tokens));
    std::ranges::copy(setup.tokens.of(step.tokens), row.tokens.begin());
    row.prompt_length = setup.prompt_length;
    row.sampling = setup.sampling;
    row.second_segment = setup.second_segment;
  }
  for (const PageGrant& grant : step.grants) {
    Row& row = at(grant.row);
    QUIRE_CHECK(grant.index >= 0 && std::cmp_less(grant.index, row.table_size));
    QUIRE_CHECK(grant.table * row.table_size < row.pages.size());
    row.page(grant.table, grant.index) = grant.page;
  }
  for (const Relay& relay : step.relays) at(relay.row).tokens[relay.position] = relay.token;
  std::vector<Span> spans;
  spans.reserve(step.spans.size());
  for (const Span& span : step.spans) spans.push_back(settle(span));
  return spans;
}

Span Rows::settle(Span span) {
  const Row& row = at(span.row);
  const int planned_end = span.end();
  if (span.ahead.follows) span.position = row.last;
  const int missing = std::max(span.ahead.drafts - row.proposed, 0);
  span.length -= missing;
  span.outputs -= missing;
  span.ahead.drafts -= missing;
  span.ahead.reads.first -= planned_end - span.end();
  return span;
}

Batch Rows::lay_out(std::span<const Span> spans, const Step& step) {
  Batch batch;
  for (const Span& span : spans) add_span(span, step, batch);
  QUIRE_CHECK(std::ssize(batch.tokens) <= limits_.tokens);
  QUIRE_CHECK(std::ssize(batch.outputs) <= limits_.outputs);
  return batch;
}

void Rows::add_span(const Span& span, const Step& step, Batch& batch) {
  Row& row = at(span.row);
  const int end = span.position + span.length;
  QUIRE_CHECK(span.position >= 0 && span.length > 0 && end <= limits_.context);
  batch.sequences.push_back({&row, static_cast<int>(batch.tokens.size()), span.position,
                             span.length, span.state, span.source});
  for (int position = span.position; position < end; ++position) {
    if (position >= end - span.outputs) {
      const int draw = position - (end - span.draw_count());
      batch.outputs.push_back({.row = &row,
                               .token = static_cast<int>(batch.tokens.size()),
                               .next_position = position + 1,
                               .draws = draw >= 0,
                               .biases = span.biases.of(step.biases),
                               .mask = span.mask == Span::kNoMask ? span.mask : span.mask + draw,
                               .pooled = span.outputs == 1 ? span.length : 1});
    }
    batch.tokens.push_back({&row, position, span.mark(step.marks, position - span.position)});
  }
  if (span.ahead.drafts > 0) batch.doubtful_tokens = static_cast<int>(batch.tokens.size());
  batch.token_adapters.resize(batch.tokens.size(), span.adapter);
  batch.output_adapters.resize(batch.outputs.size(), span.adapter);
}

}  // namespace quire::cpu
