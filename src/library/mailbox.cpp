#include "library/mailbox.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

namespace quire::library {

Mailbox::Mailbox() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (event_ < 0) throw Error("cannot make an eventfd: {}", std::generic_category().message(errno));
}

Mailbox::~Mailbox() { close(event_); }

serving::Service::Sink Mailbox::sink(int64_t key, bool streams) {
  return [self = shared_from_this(), key, streams,
          held = std::map<int, serving::Output>()](serving::Output output) mutable {
    if (streams) return self->post(key, std::move(output));
    const int choice = output.choice;
    serving::Output& whole = held[choice];
    whole.append(std::move(output));
    if (whole.ending) self->post(key, std::move(held.extract(choice).mapped()));
  };
}

void Mailbox::post(int64_t key, serving::Output output) {
  const std::scoped_lock lock(mutex_);
  if (letters_.empty()) eventfd_write(event_, 1);
  const auto [place, is_new] = places_.try_emplace({key, output.choice}, letters_.size());
  if (is_new) letters_.emplace_back().first = key;
  letters_[place->second].second.append(std::move(output));
}

std::vector<Mailbox::Letter> Mailbox::take(std::chrono::milliseconds patience) {
  pollfd event{.fd = event_, .events = POLLIN};
  poll(&event, 1, static_cast<int>(patience.count()));
  std::unique_lock lock(mutex_);
  eventfd_t ignored = 0;
  eventfd_read(event_, &ignored);
  places_.clear();
  std::vector<Letter> letters = std::exchange(letters_, {});
  lock.unlock();
  std::ranges::stable_partition(letters, [](const Letter& letter) { return !letter.second.last; });
  return letters;
}

}  // namespace quire::library
