#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include <sys/types.h>

#include "cluster/link.h"

namespace quire::cluster {

// The command of the program that makes it a rank.
inline constexpr const char* kRankCommand = "--rank-process";

// Where a rank finds its link to the front, and the one to whoever started it.
inline constexpr int kFrontDescriptor = 3;
inline constexpr int kParentDescriptor = 4;

// A rank on this host. It ends by itself if this process does, and is killed with this object.
class RankProcess {
 public:
  using Variables = std::map<std::string, std::string>;

  // It gets `setup` as the first message from its parent, and `variables` in its environment.
  RankProcess(const std::filesystem::path& program, const Link& front, const Variables& variables,
              std::span<const std::byte> setup);
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  ~RankProcess() { stop(); }

  pid_t id() const { return id_; }

  // Whether it ends within that time.
  bool await_end(std::chrono::milliseconds patience) const {
    return parent_->await_input(patience);
  }

  // Kills it, unless it has ended, and gives its status as waitpid does.
  int stop();

 private:
  std::unique_ptr<Link> parent_;
  pid_t id_ = 0;
  std::optional<int> status_;
};

// "was killed by SIGKILL"
std::string describe_ending(int status);

}  // namespace quire::cluster
