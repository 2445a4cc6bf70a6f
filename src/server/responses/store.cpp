#include "server/responses/store.h"

#include <utility>

#include "server/routes.h"

namespace quire::server {
namespace {

size_t bytes_of(const StoredResponse& response) {
  return response.body.size() * (response.running() ? 2 : 1) + response.transcript.bytes();
}

}  // namespace

std::shared_ptr<ResponseStore> make_response_store() {
  return std::make_shared<ResponseStore>(ResponseStore::Bounds());
}

void ResponseStore::add(const std::string& id, StoredResponse response) {
  const std::scoped_lock lock(mutex_);
  if (response.running() && (running_.size() >= bounds_.responses ||
                             running_bytes_ + bytes_of(response) > bounds_.bytes)) {
    throw serving::Unavailable("Too many responses are running in the background.");
  }
  insert(id, std::move(response));
}

ResponseStore::Pointer ResponseStore::find(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  const auto place = places_.find(id);
  if (place == places_.end()) return nullptr;
  const auto entry = place->second;
  if (!entry->response->running()) finished_.splice(finished_.end(), finished_, entry);
  return entry->response;
}

void ResponseStore::keep_going(const std::string& id, serving::Generation generation) {
  const std::scoped_lock lock(mutex_);
  if (Entry* entry = find_running(id)) {
    entry->generation = std::make_unique<serving::Generation>(std::move(generation));
  }
}

void ResponseStore::finish(const std::string& id, StoredResponse response) {
  Entries removed;
  const std::scoped_lock lock(mutex_);
  if (find_running(id) == nullptr) return;
  removed = remove(id);
  insert(id, std::move(response));
}

void ResponseStore::cancel(const std::string& id) {
  Entries removed;
  const std::scoped_lock lock(mutex_);
  if (find_running(id) == nullptr) return;
  removed = remove(id);
  const StoredResponse& was = *removed.front().response;
  insert(id, {.body = *was.cancelled_body, .transcript = was.transcript, .background = true});
}

bool ResponseStore::erase(const std::string& id) {
  Entries removed;
  const std::scoped_lock lock(mutex_);
  removed = remove(id);
  return !removed.empty();
}

ResponseStore::Entry* ResponseStore::find_running(const std::string& id) {
  const auto place = places_.find(id);
  return place != places_.end() && place->second->response->running() ? &*place->second : nullptr;
}

ResponseStore::Entries ResponseStore::remove(const std::string& id) {
  Entries removed;
  const auto place = places_.extract(id);
  if (place.empty()) return removed;
  const StoredResponse& response = *place.mapped()->response;
  bytes_ -= bytes_of(response);
  if (response.running()) running_bytes_ -= bytes_of(response);
  removed.splice(removed.end(), response.running() ? running_ : finished_, place.mapped());
  return removed;
}

void ResponseStore::insert(const std::string& id, StoredResponse response) {
  bytes_ += bytes_of(response);
  if (response.running()) running_bytes_ += bytes_of(response);
  Entries& entries = response.running() ? running_ : finished_;
  places_[id] =
      entries.insert(entries.end(), {id, std::make_shared<StoredResponse>(std::move(response))});
  while (!finished_.empty() && (places_.size() > bounds_.responses || bytes_ > bounds_.bytes)) {
    remove(finished_.front().id);
  }
}

}  // namespace quire::server
