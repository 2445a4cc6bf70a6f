#pragma once

// What the front and a rank say to each other. The front is the process with the scheduler.

#include <string>
#include <variant>
#include <vector>

#include "base/sha256.h"
#include "cluster/bytes.h"
#include "program/backend.h"

namespace quire::cluster {

// Of a Rendezvous. A rank puts one, and the front passes it on to the others of its replica.
struct Entry {
  std::string key;
  std::vector<char> value;
};

namespace order {

// Each of these gets an Answer.
struct Describe {};
struct Join {};
struct Compile {
  CompileOptions options;
};
struct Budget {
  double share;
};
struct Allocate {
  int pages;
  bool on_host;
};
struct MeasureBandwidth {};
struct Release {};

// These get none. The last stage reports each step's result.
struct LoadAdapter {
  int slot;
  Adapter adapter;
};
struct Masks {
  std::vector<uint32_t> words;
};

// This gets a Copied.
struct Copy {
  std::vector<PageCopy> saves;
  std::vector<PageCopy> loads;
  std::vector<PageId> exports;
  std::vector<PageId> imports;
  Bytes imported;
};

}  // namespace order

using Order = std::variant<Step, order::Masks, order::Copy, order::LoadAdapter, order::Describe,
                           order::Join, order::Compile, order::Budget, order::Allocate,
                           order::MeasureBandwidth, order::Release, Entry>;

struct Description {
  DeviceInfo device;  // With just the rank's share of memory that several use.
  Digest model;
};

struct Compiled {
  CacheLayout layout;
  size_t page_bytes;
};

namespace notice {

struct Beat {};

// A rank that refuses an order is as it was before.
struct Refusal {
  std::string reason;
};
using Answer = std::variant<std::monostate, Refusal, Description, Compiled, size_t, double>;

struct Copied {
  Bytes exported;
};

// Its last words.
struct Failure {
  std::string reason;
};

}  // namespace notice

using Notice =
    std::variant<notice::Beat, StepResult, notice::Answer, notice::Copied, notice::Failure, Entry>;

// Both readers throw an Error.
Bytes encode_order(const Order& order);
Order decode_order(std::span<const std::byte> bytes);
Bytes encode_notice(const Notice& notice);
Notice decode_notice(std::span<const std::byte> bytes);

}  // namespace quire::cluster
