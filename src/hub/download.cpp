#include "hub/download.h"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/environment.h"
#include "base/log.h"
#include "hub/backoff.h"
#include "hub/blob_writer.h"
#include "hub/progress.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr size_t kConnections = 8;
constexpr int kAttempts = 8;  // In a row that bring no new byte.

// How much of a file is on the disk, whichever process put it there.
uint64_t bytes_present(const Cache& cache, const ListedFile& file) {
  std::error_code absent;
  const uint64_t partial = fs::file_size(cache.partial_blob(file), absent);
  if (!absent) return std::min(partial, file.size);
  return cache.has_blob(file) ? file.size : 0;
}

void check_space(const Cache& cache, uint64_t needed) {
  std::error_code unknown;
  const fs::space_info space = fs::space(cache.folder(), unknown);
  if (unknown || space.capacity == 0 || needed <= space.available) return;
  throw Error(
      "it needs {} more, and the disk of {} has {} free; make room, or choose another "
      "folder with HF_HOME or --download-dir",
      describe_bytes(needed), cache.folder().string(), describe_bytes(space.available));
}

class Downloader {
 public:
  Downloader(const Repository& repository, const Cache& cache, const std::string& commit,
             const Listing& files)
      : repository_(repository),
        cache_(cache),
        commit_(commit),
        files_(files),
        next_(files.begin()),
        unfinished_(files.size()) {}

  void run() {
    uint64_t total = 0;
    for (const auto& [name, file] : files_) total += file.size;
    const uint64_t resumed = total_present();
    check_space(cache_, total - resumed);
    if (resumed < total) {
      log::info("Downloading {} of {} into {}", describe_bytes(total - resumed), repository_.name(),
                cache_.folder().string());
    }
    {
      const bool bar = !environment_switch("HF_HUB_DISABLE_PROGRESS_BARS");
      Progress progress(resumed, total, {"Downloaded", describe_bytes, bar});
      std::vector<std::jthread> workers(std::min(kConnections, files_.size()));
      for (std::jthread& worker : workers) worker = std::jthread([this] { work(); });
      while (!ends_within(100ms)) {
        progress.show(total_present());
        stop_if_interrupted();
      }
    }
    if (fault_) std::rethrow_exception(fault_);
  }

 private:
  void stop_if_interrupted() {
    try {
      repository_.heed_interrupt();
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      fault_ = std::current_exception();
      ended_.notify_all();
    }
  }

  uint64_t total_present() const {
    uint64_t bytes = 0;
    for (const auto& [name, file] : files_) bytes += bytes_present(cache_, file);
    return bytes;
  }

  // Whether every file is done, or one has failed.
  bool ends_within(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex_);
    return ended_.wait_for(lock, time, [this] { return unfinished_ == 0 || fault_; });
  }

  void pause(std::chrono::milliseconds time) {
    if (ends_within(time)) throw Error("cancelled");
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (next_ != files_.end() && !fault_) {
      const auto& [name, file] = *next_++;
      lock.unlock();
      const std::exception_ptr fault = try_fetch(name, file);
      lock.lock();
      if (!fault_) fault_ = fault;
      --unfinished_;
      ended_.notify_all();
    }
  }

  std::exception_ptr try_fetch(const std::string& name, const ListedFile& file) {
    try {
      fetch(name, file);
      return nullptr;
    } catch (const fs::filesystem_error& fault) {
      return std::make_exception_ptr(
          Error("cannot write {} to {}: {}; HF_HOME or --download-dir chooses another folder", name,
                cache_.folder().string(), fault.code().message()));
    } catch (const std::exception& fault) {
      return std::make_exception_ptr(Error("{}: {}", name, fault.what()));
    }
  }

  void fetch(const std::string& name, const ListedFile& file) {
    WritableFile lock(cache_.lock(file));
    if (!lock.try_lock()) {
      log::info("Waiting for another download of {}", name);
      while (!lock.try_lock()) pause(100ms);
    }
    if (cache_.has_file(commit_, name, file)) return;
    // A second try starts from nothing, in case the damage was in what an earlier run left.
    if (!cache_.has_blob(file) && !fetch_blob(name, file) && !fetch_blob(name, file)) {
      throw Error("it arrived twice with the wrong checksum");
    }
    cache_.link(commit_, name, file);
  }

  // Returns whether the checksum was right.
  bool fetch_blob(const std::string& name, const ListedFile& file) {
    BlobWriter blob(cache_.partial_blob(file), file);
    Backoff backoff(kAttempts);
    uint64_t furthest = blob.size();
    while (blob.size() < file.size) {
      try {
        receive_rest(name, blob);
        if (blob.size() < file.size) {
          throw http::TransientError("it ended after {} of {} bytes", blob.size(), file.size);
        }
      } catch (const http::TransientError& fault) {
        if (blob.size() > furthest) backoff.reset();
        furthest = std::max(furthest, blob.size());
        const auto delay = backoff.after(fault);
        if (!delay) throw;
        log::warning("Retrying {} from byte {}: {}", name, blob.size(), fault.what());
        pause(*delay);
      }
    }
    return blob.finish(cache_.blob(file));
  }

  void receive_rest(const std::string& name, BlobWriter& blob) {
    constexpr int kPartialContent = 206;
    http::Request request = repository_.file_request(commit_, name);
    if (blob.size() > 0) request.headers.push_back(fmt::format("Range: bytes={}-", blob.size()));
    request.cancelled = [this] {
      const std::scoped_lock lock(mutex_);
      return fault_ != nullptr;
    };
    request.receive = [&, first = true](const http::Response& head,
                                        std::string_view bytes) mutable {
      if (std::exchange(first, false) && head.status != kPartialContent) blob.rewind();
      blob.append(bytes);
    };
    repository_.check(http::send(request));
  }

  const Repository& repository_;
  const Cache& cache_;
  const std::string& commit_;
  const Listing& files_;

  std::mutex mutex_;
  std::condition_variable ended_;
  Listing::const_iterator next_;
  size_t unfinished_;
  std::exception_ptr fault_;  // The first.
};

}  // namespace

void download(const Repository& repository, const Cache& cache, const std::string& commit,
              const Listing& files) {
  if (!files.empty()) Downloader(repository, cache, commit, files).run();
}

}  // namespace quire::hub
