#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <sys/types.h>

#include "media/deadline.h"
#include "media/descriptor.h"

namespace quire::media {

// A program from the PATH whose output is read. It gets no other descriptors than its input, and no
// secrets from the environment. It is killed, if need be, and reaped when this ends.
class Process {
 public:
  // Throws std::system_error if it cannot be started.
  Process(std::vector<std::string> command, const Descriptor& input, Deadline deadline);
  Process(const Process&) = delete;
  ~Process();

  // Fills `out`, unless the output ends. Gives the number of bytes.
  size_t read(std::span<std::byte> out);

  // Waits for its end. If SIGCHLD is ignored the status is lost, and this is false.
  bool has_failed();

 private:
  bool has_ended();

  Deadline deadline_;
  Descriptor output_;
  pid_t id_ = 0;
  std::optional<int> status_;
};

}  // namespace quire::media
