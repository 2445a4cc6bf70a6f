#include "media/programs/process.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <thread>

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include "base/environment.h"

namespace quire::media {
namespace {

using std::chrono::milliseconds;

std::vector<char*> pointers(std::vector<std::string>& texts) {
  std::vector<char*> list(texts.size() + 1);
  for (size_t i = 0; i < texts.size(); ++i) list[i] = texts[i].data();
  return list;
}

pid_t spawn(std::vector<std::string> command, int input, int output) {
  std::vector<std::string> variables;
  for (const char* name : {"PATH", "LD_LIBRARY_PATH"}) {
    if (const auto value = environment(name))
      variables.push_back(fmt::format("{}={}", name, *value));
  }
  const std::vector<char*> arguments = pointers(command);
  const std::vector<char*> entries = pointers(variables);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

  // In a group of its own, it works on after Ctrl-C while the server drains.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

  pid_t id = 0;
  const int fault =
      posix_spawnp(&id, arguments[0], &files, &attributes, arguments.data(), entries.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (fault != 0) throw std::system_error(fault, std::generic_category());
  return id;
}

}  // namespace

Process::Process(std::vector<std::string> command, const Descriptor& input, Deadline deadline)
    : deadline_(std::move(deadline)) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  output_ = Descriptor(ends[0]);
  const Descriptor far_end(ends[1]);
  id_ = spawn(std::move(command), input.number(), far_end.number());
}

// It is asked first: if SIGCHLD is ignored, the id of one that has ended may be another's by now.
Process::~Process() {
  if (has_ended()) return;
  kill(-id_, SIGKILL);
  while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) continue;
}

size_t Process::read(std::span<std::byte> out) {
  size_t done = 0;
  while (done < out.size()) {
    pollfd readable{.fd = output_.number(), .events = POLLIN};
    const milliseconds wait = std::min(deadline_.time_left(), milliseconds(100));
    if (poll(&readable, 1, static_cast<int>(wait.count())) <= 0) continue;
    const ssize_t count = ::read(output_.number(), &out[done], out.size() - done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) break;
    done += count;
  }
  return done;
}

bool Process::has_failed() {
  while (!has_ended())
    std::this_thread::sleep_for(std::min(deadline_.time_left(), milliseconds(1)));
  return *status_ != 0;
}

bool Process::has_ended() {
  int status = 0;
  if (!status_ && waitpid(id_, &status, WNOHANG) != 0) status_ = status;
  return status_.has_value();
}

}  // namespace quire::media
