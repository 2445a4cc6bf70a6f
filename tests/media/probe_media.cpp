// Calls media/ for the tests in Python. A request is a line of JSON, and then as many bytes as its
// "bytes" says. So is a reply.

#include <chrono>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "media/audio.h"
#include "media/fetch.h"
#include "media/image.h"
#include "media/resize.h"
#include "media/spectrogram.h"
#include "media/video.h"

namespace quire::media {
namespace {

using Json = nlohmann::json;
using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

struct Reply {
  Json facts = Json::object();
  std::string bytes;

  bool operator==(const Reply&) const = default;
};

template <typename T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <typename T>
std::span<const T> view(const std::string& bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

Size size_of(const Json& shape) { return {shape.at(0), shape.at(1)}; }

Reply reply_with(const Image& image) {
  return {{{"shape", {image.size.height, image.size.width, 3}}}, bytes_of(image.rgb)};
}

// A negative index counts from the end.
Reply video(const Json& request, const std::string& file) {
  const VideoLimits limits{request.value("frame_pixels", 1 << 22),
                           request.value("kept_pixels", 1 << 28), request.value("seconds", 600.0),
                           Deadline(milliseconds(request.value("milliseconds", 60000)))};
  Reply reply;
  const std::vector<Image> frames = decode_video(file, limits, [&](const VideoInfo& info) {
    std::vector<int> indices = request.at("indices");
    for (int& index : indices) index += index < 0 ? info.frames : 0;
    reply.facts = {{"frames", info.frames},
                   {"rate", info.rate},
                   {"shape", {indices.size(), info.size.height, info.size.width, 3}}};
    return FrameChoice{indices};
  });
  for (const Image& frame : frames) reply.bytes += bytes_of(frame.rgb);
  return reply;
}

// Only the names in "hosts" can be found, unless that is null.
Reply fetch_url(const Json& request, const std::string& url) {
  using Names = std::vector<std::string>;
  FetchPolicy policy{.local_root = request.value("root", ""),
                     .domains = request.value("domains", Names()),
                     .private_addresses = request.value("private", false),
                     .max_bytes = request.value("max_bytes", size_t{1} << 20),
                     .timeout = milliseconds(request.value("milliseconds", 20000))};
  const Json hosts = request.value("hosts", Json::object());
  Names asked;
  if (!hosts.is_null()) {
    policy.resolve = [&](const std::string& host) {
      return hosts.value(asked.emplace_back(host), Names());
    };
  }
  if (request.contains("cancel_after")) {
    const auto end = Clock::now() + milliseconds(request.value("cancel_after", 0));
    policy.is_cancelled = [end] { return Clock::now() >= end; };
  }
  std::string bytes = fetch(url, policy);
  return {{{"asked", asked}}, std::move(bytes)};
}

Reply call(const Json& request, const std::string& input) {
  const std::string name = request.at("call");
  if (name == "fetch") return fetch_url(request, input);
  if (name == "video") return video(request, input);
  if (name == "image") return reply_with(decode_image(input, request.value("max_pixels", 1 << 24)));
  if (name == "audio") {
    const double seconds = request.value("seconds", 60.0);
    return {.bytes = bytes_of(decode_audio(input, request.value("rate", 16000), seconds))};
  }
  if (name == "mel") {
    const MelSettings settings{request.at("rate"), request.at("window"), request.at("hop"),
                               request.at("bands")};
    return {.bytes = bytes_of(log_mel(view<float>(input), settings))};
  }
  const Json& shape = request.at("shape");
  const Image image = image_from_pixels(view<uint8_t>(input), size_of(shape), shape.at(2));
  return reply_with(resize(image, size_of(request.at("size")), request.at("filter")));
}

Reply answer(const Json& request, const std::string& input) {
  try {
    return call(request, input);
  } catch (const Error& fault) {
    return {{{"error", fault.what()}}};
  }
}

// With "threads", so many more make the same call at the same time, and must agree.
Reply answer_together(const Json& request, const std::string& input) {
  std::vector<Reply> others(request.value("threads", 0));
  std::vector<std::jthread> threads;
  threads.reserve(others.size());
  for (Reply& other : others) threads.emplace_back([&] { other = answer(request, input); });
  Reply reply = answer(request, input);
  threads.clear();
  for (const Reply& other : others) QUIRE_CHECK(other == reply);
  return reply;
}

}  // namespace
}  // namespace quire::media

int main() {
  using namespace quire::media;
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    std::string input(request.at("bytes").get<size_t>(), '\0');
    std::cin.read(input.data(), std::ssize(input));
    Reply reply = answer_together(request, input);
    reply.facts["bytes"] = reply.bytes.size();
    std::cout << reply.facts << '\n' << reply.bytes << std::flush;
  }
}
