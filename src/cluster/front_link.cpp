#include "cluster/front_link.h"

#include <cstdlib>
#include <thread>
#include <utility>

#include "base/error.h"
#include "cluster/process.h"

namespace quire::cluster {
namespace {

[[noreturn]] void leave() { std::_Exit(EXIT_SUCCESS); }

}  // namespace

FrontLink::FrontLink(Link& parent, std::string own_address)
    : link_(kFrontDescriptor), own_address_(std::move(own_address)) {
  std::thread([this] { read(); }).detach();
  std::thread([this, &parent] { beat(parent); }).detach();
}

void FrontLink::read() {
  try {
    for (;;) {
      Order order = decode_order(link_.receive());
      const std::scoped_lock lock(mutex_);
      if (auto* entry = std::get_if<Entry>(&order)) {
        entries_[entry->key] = std::move(entry->value);
      } else {
        orders_.push_back(std::move(order));
      }
      changed_.notify_all();
    }
  } catch (const Error&) {
    leave();
  }
}

void FrontLink::beat(const Link& parent) {
  while (!parent.await_input(std::chrono::seconds(1))) send(notice::Beat{});
  leave();
}

void FrontLink::send(const Notice& notice) {
  try {
    link_.send(encode_notice(notice));
  } catch (const Error&) {
    leave();
  }
}

// The front stops this rank, once it knows which was the first to fail.
void FrontLink::fail(const std::string& reason) {
  send(notice::Failure{reason});
  std::this_thread::sleep_for(kSilenceLimit);
  leave();
}

bool FrontLink::has_order() {
  const std::scoped_lock lock(mutex_);
  return !orders_.empty();
}

Order FrontLink::take_order() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !orders_.empty(); });
  Order order = std::move(orders_.front());
  orders_.pop_front();
  return order;
}

void FrontLink::put(const std::string& key, std::span<const char> value) {
  send(Entry{key, {value.begin(), value.end()}});
}

std::vector<char> FrontLink::get(const std::string& key) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return entries_.contains(key); });
  return entries_.at(key);
}

}  // namespace quire::cluster
