#include "cluster/process.h"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>
#include <vector>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"

namespace quire::cluster {
namespace {

std::vector<std::string> environment_with(const RankProcess::Variables& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!variables.contains({*entry, std::strcspn(*entry, "=")})) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

// One that moving the others into place cannot overwrite.
Link duplicate(const Link& link) {
  return Link(fcntl(link.descriptor(), F_DUPFD_CLOEXEC, kParentDescriptor + 1));
}

pid_t spawn(std::string program, const Link& front, const Link& parent,
            std::vector<std::string> environment) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, front.descriptor(), kFrontDescriptor);
  posix_spawn_file_actions_adddup2(&files, parent.descriptor(), kParentDescriptor);
  posix_spawn_file_actions_addclosefrom_np(&files, kParentDescriptor + 1);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);  // For libraries' logs.

  // Ctrl-C and systemd signal every process. A rank works on while the front drains, and ends with
  // it.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int number : {SIGINT, SIGTERM, SIGPIPE}) sigaddset(&blocked, number);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  std::string command = kRankCommand;
  const std::array<char*, 3> arguments{program.data(), command.data()};
  std::vector<char*> entries(environment.size() + 1);
  for (size_t i = 0; i < environment.size(); ++i) entries[i] = environment[i].data();
  pid_t id = 0;
  const int fault =
      posix_spawn(&id, program.c_str(), &files, &attributes, arguments.data(), entries.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (fault != 0)
    throw Error("cannot start {} as a rank: {}", program, std::generic_category().message(fault));
  return id;
}

}  // namespace

RankProcess::RankProcess(const std::filesystem::path& program, const Link& front,
                         const Variables& variables, std::span<const std::byte> setup) {
  auto [own, other] = Link::pair();
  parent_ = std::move(own);
  id_ = spawn(program, duplicate(front), duplicate(*other), environment_with(variables));
  other.reset();
  try {
    parent_->send(setup);
  } catch (const Error&) {
    throw Error("a rank {} as it started", describe_ending(stop()));
  }
}

int RankProcess::stop() {
  if (!status_) {
    kill(id_, SIGKILL);
    int status = 0;
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) continue;
    status_ = status;
  }
  return *status_;
}

std::string describe_ending(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("ended with status {}", WEXITSTATUS(status));
  const char* name = sigabbrev_np(WTERMSIG(status));
  return fmt::format("was killed by SIG{}",
                     name != nullptr ? name : std::to_string(WTERMSIG(status)));
}

}  // namespace quire::cluster
