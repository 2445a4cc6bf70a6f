#include "program/encoder_pass.h"

#include "base/error.h"
#include "base/rounding.h"

namespace quire {
namespace {

Range add_marks(const MediaItem& item, std::vector<TokenMark>& marks) {
  const Range range{static_cast<int>(marks.size()), item.patch_count()};
  auto next_end = item.window_ends.begin();
  int first = 0;
  int end = 0;
  for (int position = 0; position < item.patch_count(); ++position) {
    if (position == end) {
      first = end;
      end = next_end == item.window_ends.end() ? item.patch_count() : *next_end++;
    }
    const Patch& patch = item.patches[position];
    marks.push_back({.shift = {0, patch.y - position, patch.x - position},
                     .sees_from = first,
                     .sees_until = end});
  }
  return range;
}

}  // namespace

EncoderPass plan_encoding(std::span<const Encoding> encodings, const MediaLimits& limits) {
  EncoderPass pass;
  Step& step = pass.step;
  for (const auto& [item, pages] : encodings) {
    const auto row = static_cast<RowId>(step.spans.size());
    const int length = item->patch_count();
    QUIRE_CHECK(length <= limits.step.context);
    for (int index = 0; index < ceil_div(length, limits.step.page_size); ++index)
      step.grants.push_back({row, index, static_cast<PageId>(step.grants.size())});
    step.spans.push_back({.row = row, .length = length, .marks = add_marks(*item, step.marks)});

    const int first = append(pass.patches, item->patches).first;
    for (size_t i = 0; i < item->patches.size(); ++i)
      pass.inputs.push_back(&item->inputs[i * (item->inputs.size() / length)]);
    for (int i = 0; i < item->feature_count(); ++i) {
      pass.sources.push_back(first + item->sources[i]);
      pass.targets.push_back(limits.row_of(pages, i));
    }
  }
  QUIRE_CHECK(std::ssize(step.spans) <= limits.step.rows &&
              std::ssize(pass.patches) <= limits.step.tokens &&
              std::ssize(pass.sources) <= limits.step.outputs);
  return pass;
}

int encoder_pages(const MediaLimits& limits) {
  return limits.step.tokens / limits.step.page_size + limits.step.rows;
}

}  // namespace quire
