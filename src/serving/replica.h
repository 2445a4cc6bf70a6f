#pragma once

#include <future>
#include <memory>
#include <vector>

#include "program/backend.h"

namespace quire::serving {

// One copy of a model, which has a scheduler to itself.
struct Replica {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Executable> executable;
};

// Calls `work` for each, the first on this thread. Any exception is thrown once all have ended.
template <typename Each, typename Work>
void side_by_side(std::vector<Each>& all, const Work& work) {
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < all.size(); ++i)
    others.push_back(std::async(std::launch::async, [&, i] { work(all[i]); }));
  work(all.front());
  for (std::future<void>& other : others) other.get();
}

}  // namespace quire::serving
