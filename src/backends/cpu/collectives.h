#pragma once

// What CPU ranks need of a library of collectives. backends/gloo/ provides it.

#include <span>
#include <string>

#include "program/placement.h"

namespace quire::cpu {

// Some ranks that make the same calls in the same order. Each throws an Error if one is lost.
class Collectives {
 public:
  virtual ~Collectives() = default;

  // `parts` has an equal part for each rank, of which the caller has filled its own.
  virtual void gather(std::span<float> parts) = 0;
  // Each rank gets its part of every rank's `parts`.
  virtual void exchange(std::span<float> parts, std::span<float> received) = 0;

  virtual void send(std::span<float> data, int rank) = 0;
  virtual void receive(std::span<float> data, int rank) = 0;
};

// The entry of the module. The caller owns the result.
using Connect = Collectives*(const std::string& group, int rank, int size, Rendezvous& rendezvous);

}  // namespace quire::cpu
