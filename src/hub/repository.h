#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "hub/http.h"
#include "hub/listing.h"
#include "hub/settings.h"

namespace quire::hub {

// Whether `name` has the form of a repository's: NAME or OWNER/NAME.
bool is_repository_name(std::string_view name);

// A model's repository on the Hub.
class Repository {
 public:
  struct Patience {
    int attempts;
    std::chrono::seconds timeout;
  };

  // `interrupt` is that of a ModelReference.
  Repository(std::string name, Settings settings, std::function<void()> interrupt);

  const std::string& name() const { return name_; }

  // The commit that a branch, a tag or a pull request stands at.
  std::string find_commit(const std::string& revision, Patience patience) const;

  Listing list_files(const std::string& commit, Patience patience) const;

  http::Request file_request(const std::string& commit, const std::string& file) const;

  // Throws unless the reply is a success: a TransientError if it is worth asking again.
  void check(const http::Response& response) const;

  // Throws if the caller has given up.
  void heed_interrupt() const;

 private:
  http::Response query(const std::string& url, Patience patience) const;
  Error gated() const;

  std::string name_;
  Settings settings_;
  std::function<void()> interrupt_;
};

}  // namespace quire::hub
