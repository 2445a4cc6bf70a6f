#pragma once

#include <vector>

#include "engine/feature_store.h"
#include "engine/scheduler_config.h"
#include "engine/sequence.h"

namespace quire::engine {

// Decides what the encoder runs in each step, and ties spans to the features that they read.
//
// An item is encoded in the step that first reads it, and a sequence holds only the items of its
// latest span. So a holder never waits for the store, and one that fits the largest item serves a
// prompt with any number. Steps run in order, so pages that are let go may be filled by the next.
class MediaKeeper {
 public:
  explicit MediaKeeper(const SchedulerConfig& config);

  // Before each step is planned.
  void begin();
  void tidy(Sequence& sequence);

  // How many of these positions can have their features in this step. Once a sequence has had to
  // wait, later ones do not take what it waits for.
  int cut(const Sequence& sequence, Range positions);
  // Whether `cut` could give it anything that it lacks. This is quicker to ask.
  bool may_serve(const Sequence& sequence) const;

  // For the step's last span, which `cut` has allowed.
  void prepare(Sequence& sequence, Step& step);

  void release(Sequence& sequence);
  void forget() { store_.forget_idle(); }

  // In items.
  uint64_t queries() const { return queries_; }
  uint64_t hits() const { return hits_; }

 private:
  // What the step has given to the encoder.
  struct Load {
    int items = 0;
    int patches = 0;
    int features = 0;

    Load with(const MediaItem& item) const {
      return {items + 1, patches + item.patch_count(), features + item.feature_count()};
    }
  };

  bool allows(const Load& load) const;
  void mark(const Media& media, Span& span, Step& step) const;

  MediaLimits limits_;
  int budget_;  // In patches. An item that is alone in its step may exceed it.
  FeatureStore store_;
  Load load_;
  bool awaits_budget_ = false;
  bool awaits_room_ = false;
  uint64_t queries_ = 0;
  uint64_t hits_ = 0;
};

}  // namespace quire::engine
