#pragma once

#include <algorithm>
#include <memory>
#include <numeric>
#include <vector>

#include "program/program.h"
#include "support/random.h"

namespace quire::test {

// Every code and every scaling, as the formats pair them.
inline const std::vector<Scheme> kSchemes{
    {Code::int4, Scaling::zero_point, 128}, {Code::fp8},
    {Code::int8, Scaling::group, 32},       {Code::fp4, Scaling::tiny, 16},
    {Code::int6, Scaling::nested, 16},      {Code::int5, Scaling::nested_affine, 32},
    {Code::int4, Scaling::affine, 32},      {Code::int4, Scaling::group, 32},
    {Code::int4, Scaling::zero_point, 64},  {Code::int4, Scaling::nested_affine, 32},
    {Code::int5, Scaling::group, 32},       {Code::int8},
    {Code::int8, Scaling::zero_point, 32},  {Code::fp4, Scaling::group, 32},
    {Code::fp8, Scaling::group, 128},       {Code::int4, Scaling::group, 128},
};

// Weights for the fp8 tensor cores, with each token's own scale and with a fixed one.
inline const std::vector<Quantization> kFp8Inputs{{{Code::fp8}, true},
                                                  {{Code::fp8, Scaling::group}, true},
                                                  {{Code::fp8}, true, 0.07F},
                                                  {{Code::fp8, Scaling::group}, true, 0.07F}};

inline std::shared_ptr<const std::vector<int>> shuffled_order(int size, Random& random) {
  std::vector<int> order(size);
  std::iota(order.begin(), order.end(), 0);
  for (int i = 1; i < size; ++i) std::swap(order[i], order[random.between(0, i)]);
  return std::make_shared<const std::vector<int>>(std::move(order));
}

// For all layers and experts, and for the tables if asked. Each product gets an order of its own.
inline Program quantized(Program program, Quantization quantization, bool shuffles = false,
                         bool tables = false) {
  Random random(3);
  const auto assign = [&](const std::vector<op::Projection>& projections) {
    if (shuffles)
      quantization.order = shuffled_order(program[projections[0].weight].columns, random);
    for (const op::Projection& one : projections)
      program.weights[raw(one.weight)].quantization = quantization;
  };
  for (const op::Embed* op : program.all<op::Embed>()) {
    if (tables) assign({{op->table}});
  }
  for (const op::Linear* op : program.all<op::Linear>()) {
    if (tables || op->out != program.result) assign(op->projections);
  }
  for (const op::Mixture* op : program.all<op::Mixture>()) {
    for (const auto& [gate, up, down] : op->experts) {
      assign({gate, up});
      assign({down});
    }
  }
  return program;
}

inline Program with_fp8_cache(Program program, Fp8 type) {
  for (CacheSpec& cache : program.caches) cache.quantization = {type, 0.3F, 0.02F};
  return program;
}

}  // namespace quire::test
