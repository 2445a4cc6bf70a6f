#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "cluster/link.h"
#include "cluster/messages.h"

namespace quire::cluster {

// A rank's end of its link to the front. Its threads never stop: they end the process as soon as
// the front or the parent has gone, whatever the rank is waiting for.
class FrontLink final : public Rendezvous {
 public:
  FrontLink(Link& parent, std::string own_address);

  void send(const Notice& notice);
  [[noreturn]] void fail(const std::string& reason);

  bool has_order();
  Order take_order();

  void put(const std::string& key, std::span<const char> value) override;
  std::vector<char> get(const std::string& key) override;
  std::string own_address() const override { return own_address_; }

 private:
  [[noreturn]] void read();
  [[noreturn]] void beat(const Link& parent);

  Link link_;
  std::string own_address_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Order> orders_;
  std::map<std::string, std::vector<char>> entries_;
};

}  // namespace quire::cluster
