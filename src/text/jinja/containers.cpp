// The storage of strings, sequences and dicts.

#include <algorithm>

#include "base/utf8.h"
#include "text/jinja/comparison.h"
#include "text/jinja/unicode.h"
#include "text/jinja/value.h"

namespace quire::text::jinja {
namespace {

constexpr int kMaxDepth = 400;
constexpr size_t kSmallDict = 8;
constexpr size_t kAllocationOverhead = 96;

}  // namespace

// Storage grows only within its capacity, so views of it stay valid. Only what a rendering has
// concatenated is growable: constants and variables outlive it, and threads may share them.
struct String::Storage {
  explicit Storage(std::string content)
      : text(std::move(content)), reservation(kAllocationOverhead + text.capacity()) {}

  std::string text;
  Reservation reservation;
  bool growable = false;
};

String::String(std::string text, bool markup) : markup_(markup) {
  check_text_size(text.size());
  spend_on_bytes(text.size());
  size_ = text.size();
  length_ = utf8::length(text);
  if (size_ != 0) storage_ = std::make_shared<Storage>(std::move(text));
}

std::string_view String::view() const {
  return size_ == 0 ? std::string_view("") : std::string_view(storage_->text.data(), size_);
}

std::string_view String::text() const {
  spend_on_bytes(size_);
  return view();
}

String String::as_markup(bool markup) const {
  String result = *this;
  result.markup_ = markup;
  return result;
}

String String::substring(size_t first_character, size_t count) const {
  if (length_ == size_) return String(std::string(view().substr(first_character, count)), markup_);
  const std::string_view rest = view().substr(byte_offset(view(), first_character));
  return String(std::string(rest.substr(0, byte_offset(rest, count))), markup_);
}

String String::followed_by(const String& tail) const {
  const size_t total = size() + tail.size();
  check_text_size(total);
  String result = *this;
  const bool extensible = storage_ && storage_->growable && storage_->text.size() == size_ &&
                          total <= storage_->text.capacity();
  if (!extensible) {
    std::string roomy;
    roomy.reserve(total + total / 2);
    roomy += view();
    result.storage_ = std::make_shared<Storage>(std::move(roomy));
    result.storage_->growable = true;
  }
  result.storage_->text += tail.text();
  result.size_ = total;
  result.length_ += tail.length_;
  return result;
}

struct Sequence::Storage {
  explicit Storage(std::vector<Value> content)
      : items(std::move(content)),
        depth(depth_around(items)),
        reservation(kAllocationOverhead + items.capacity() * sizeof(Value)) {}

  std::vector<Value> items;
  int depth;
  Reservation reservation;
  bool growable = false;
};

Sequence::Sequence(std::vector<Value> items, Kind kind) : size_(items.size()), kind_(kind) {
  check_item_count(items.size());
  storage_ = std::make_shared<Storage>(std::move(items));
}

std::span<const Value> Sequence::items() const { return {storage_->items.data() + first_, size_}; }

int Sequence::depth() const { return storage_->depth; }

Sequence Sequence::subsequence(size_t first, size_t count) const {
  Sequence result = *this;
  result.first_ += first;
  result.size_ = count;
  result.kind_ = kind();
  return result;
}

Sequence Sequence::followed_by(const Sequence& tail) const {
  const size_t total = size_ + tail.size_;
  check_item_count(total);
  spend(tail.size_);
  std::vector<Value>& stored = storage_->items;
  // A deeper tail might contain this very storage, which would then never be freed.
  if (storage_->growable && first_ + size_ == stored.size() &&
      first_ + total <= stored.capacity() && tail.depth() <= depth()) {
    for (const Value& item : tail.items()) stored.push_back(item);
    return subsequence(0, total);
  }
  std::vector<Value> roomy;
  roomy.reserve(total + total / 2);
  for (const Value& item : items()) roomy.push_back(item);
  for (const Value& item : tail.items()) roomy.push_back(item);
  Sequence result(std::move(roomy), kind());
  result.storage_->growable = true;
  return result;
}

Value make_tuple(std::vector<Value> items) {
  return Sequence(std::move(items), Sequence::Kind::tuple);
}

int depth_around(std::span<const Value> values) {
  int depth = 0;
  for (const Value& value : values) depth = std::max(depth, value.depth());
  if (depth >= kMaxDepth) throw Fault("values are nested more than {} levels deep", kMaxDepth);
  return depth + 1;
}

std::optional<size_t> Dict::position(const Value& key) const {
  if (positions_by_hash_.empty()) {
    if (key.if_string() == nullptr) hash(key);  // Refuses what cannot be a key.
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (equal(entries_[i].key, key)) return i;
    }
    return std::nullopt;
  }
  for (auto [match, end] = positions_by_hash_.equal_range(hash(key)); match != end; ++match) {
    if (equal(entries_[match->second].key, key)) return match->second;
  }
  return std::nullopt;
}

const Value* Dict::find(const Value& key) const {
  const std::optional<size_t> found = position(key);
  return found ? &entries_[*found].value : nullptr;
}

void Dict::set(Value key, Value value) {
  depth_ = std::max({depth_, depth_around({&key, 1}), depth_around({&value, 1})});
  if (const std::optional<size_t> found = position(key)) {
    entries_[*found].value = std::move(value);
    return;
  }
  reservation_.add(2 * sizeof(Entry));
  entries_.push_back({std::move(key), std::move(value)});
  if (entries_.size() <= kSmallDict) return;
  for (size_t i = positions_by_hash_.size(); i < entries_.size(); ++i) {
    positions_by_hash_.emplace(hash(entries_[i].key), i);
  }
}

void Dict::clear() {
  entries_.clear();
  positions_by_hash_.clear();
}

}  // namespace quire::text::jinja
