#pragma once

#include <memory>
#include <string>

#include "serving/activity.h"
#include "serving/service.h"

namespace quire::server {

// The metrics that dashboards, autoscalers and routers expect of vLLM. Safe on any thread.
class Metrics {
 public:
  enum class SleepState { awake, weights_offloaded, discard_all };

  Metrics(const std::string& model_name, const serving::ModelInfo& model);
  ~Metrics();

  void record(const serving::Activity& activity);
  void record(SleepState state);

  // In Prometheus's text format.
  std::string render() const;

 private:
  struct Series;  // Of one replica.
  struct All;

  std::unique_ptr<All> all_;
};

}  // namespace quire::server
