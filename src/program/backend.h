#pragma once

// The seam between the engine and a kind of device.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "program/adapter.h"
#include "program/cache_layout.h"
#include "program/mask.h"
#include "program/page_copies.h"
#include "program/placement.h"
#include "program/program.h"
#include "program/quantized_rows.h"
#include "program/speculation.h"
#include "program/step.h"

namespace quire {

// Where a back end gets the weights that a program declares.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // Fills `out` with whole rows, from `first_row` on, converted to `type`. Safe to call from many
  // threads at once. Throws an Error if the file cannot be read.
  virtual void read(const WeightSpec& weight, int first_row, DType type,
                    std::span<std::byte> out) const = 0;

  // The same for only some columns of a matrix. By default whole rows are read, and cut.
  virtual void read_columns(const WeightSpec& weight, int first_row, Range columns, DType type,
                            std::span<std::byte> out) const;

  // A block of a weight that has a quantization, which it keeps. By default there is none. If its
  // groups have scales, `columns` starts a slab, and if it has an order, it takes them all.
  virtual QuantizedRows read_quantized(const WeightSpec& weight, Range rows, Range columns) const;
};

// No step exceeds these.
struct StepLimits {
  int rows;       // Every RowId is below this.
  int tokens;     // Over all spans.
  int outputs;    // Over all spans. At least `rows`.
  int context;    // Every span ends by this position. A row holds one token more.
  int page_size;  // Tokens in a page.

  // In a step of more tokens, drafts cost more than they could gain.
  int doubtful() const { return std::min({tokens, outputs, 512}); }
  int most_rows(const ValueSpec& value) const {
    return value.rows == ValueSpec::Rows::tokens ? tokens : outputs;
  }
};

// For a program that has an encoder.
struct MediaLimits {
  StepLimits step{};  // The encoder's. A row is an item, a token a patch, and an output a feature.
  int pages = 0;      // In the store of features.
  int page_rows = 0;  // A source takes just one page.

  int row_of(std::span<const FeaturePageId> of_item, int feature) const {
    return raw(of_item[feature / page_rows]) * page_rows + feature % page_rows;
  }
};

struct CompileOptions {
  DType dtype;  // Of the weights and the cache, unless they are quantized.
  StepLimits limits;
  bool graphs = true;  // Replay recorded launches, on a device that can.
  // Make every result independent of the batch. The CPU always does. A back end that cannot
  // throws an Error.
  bool batch_invariant = false;
  AdapterLimits adapters{};
  Speculation speculation{};
  size_t host_weight_bytes = 0;  // An accelerator keeps up to this much of the weights on the host.
  MediaLimits media{};
};

inline constexpr int kMaxStepsInFlight = 2;

// A program with its weights, ready to run. One thread at a time calls it, not always the same.
class Executable {
 public:
  virtual ~Executable() = default;

  virtual CacheLayout cache_layout() const { return {}; }
  // On one device, and then over all the ranks that share the page.
  virtual size_t page_bytes() const = 0;
  virtual size_t whole_page_bytes() const { return page_bytes(); }

  // The bytes left for the cache if this process may use `share` of the device's memory.
  virtual size_t cache_budget(double share) const = 0;

  // Called once, before the first step. A page that a row is given may hold anything, NaN too.
  virtual void allocate_cache(int pages) = 0;

  // Makes room for this many pages in host memory. Called at most once, before the first step.
  virtual void allocate_host_pages(int pages);

  // The copies follow those before them and all steps that have been launched, none of which waits
  // for masks. Later steps may run beside them. `done` is called once they are made, or with the
  // reason why they were not: on any thread, and whether or not steps are collected.
  virtual void copy_pages(PageCopies copies, CopyListener done);

  // Fills a slot that no uncollected step uses, for the steps launched from now on. The adapter is
  // within the limits, and no reference to it is kept. By default there are no slots.
  virtual void load_adapter(int slot, const Adapter& adapter);

  // Queues a step, which has at least one span, and returns without waiting. Steps run in order,
  // and at most kMaxStepsInFlight are uncollected, or in a pipeline one for each stage.
  virtual void launch(const Step& step) = 0;

  // A step with masks runs the model and then waits for this call, which comes before the next is
  // launched, and except in a pipeline once every earlier step is collected. `write` may block, and
  // is called as late as possible.
  virtual void supply_masks(const MaskWriter& write) = 0;

  // Waits for the oldest uncollected step.
  virtual StepResult collect() = 0;

  // Whether that would not leave the calling thread idle.
  virtual bool can_collect() const { return true; }

  // Runs a step that has no masks, when none is in flight. Returns the seconds that each op took
  // and then those of the sampling, or nothing if the back end cannot tell.
  virtual std::vector<double> time_ops(const Step& /*step*/) { return {}; }

  // How many distinct experts each Mixture used in the step that was timed last.
  virtual std::vector<int> experts_used() const { return {}; }
};

struct DeviceInfo {
  std::string description;  // For the log: "NVIDIA H100 80GB HBM3".
  size_t memory_bytes;
  size_t free_bytes = 0;  // Of those, before anything was loaded.
  // Whether steps run beside the host, so that planning ahead saves time.
  bool accelerator;
  int page_size;  // The size that the kernels are fastest with.
  bool can_be_invariant = true;
  // The best budgets for a step.
  int step_tokens = 2048;
  int step_rows = 128;
  // About how many more tokens double the time of a step that has one.
  int doubling_tokens = 16;
  std::string kind;         // Devices of one kind compute the same bits.
  std::string bus_address;  // On the PCI bus, if it is there: "0000:3b:00.0".
};

using FailureListener = std::function<void(const std::string& reason)>;

class Backend {
 public:
  virtual ~Backend() = default;

  virtual DeviceInfo device() const = 0;

  // Takes a fused or an unfused program, and keeps no reference to any argument. The result may
  // outlive the back end. Throws an Error that names what it cannot run: a type, a head size, a
  // page size, or a model too large for the device.
  virtual std::unique_ptr<Executable> compile(const Program& program, const WeightSource& weights,
                                              const CompileOptions& options) = 0;

  // Connects to the other ranks, which must do the same. Programs are then the rank's shards.
  virtual void join(const Placement& placement, Rendezvous& rendezvous);

  // `on_failure` is called at most once, on any thread, if the device is lost. No call is under way
  // when this returns, so null ends the watch.
  virtual void watch(const FailureListener& /*on_failure*/) {}

  // Measures how fast the device reads its memory, in bytes a second: the limit on decoding.
  virtual double measure_bandwidth() = 0;

  // Measures its matrix arithmetic, in operations a second, if the back end can.
  virtual std::optional<double> measure_arithmetic(DType /*dtype*/) { return std::nullopt; }
};

}  // namespace quire
