#include "cli/media_flags.h"

#include <cmath>
#include <ranges>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/strings.h"
#include "cli/flags/values.h"

namespace quire::cli {
namespace {

// From vLLM's older form, as in "image=4,video=0".
Json parse_pairs(std::string_view given) {
  Json pairs = Json::object();
  for (const auto& range : std::views::split(given, ',')) {
    const std::string_view pair(range.begin(), range.end());
    const size_t equals = pair.find('=');
    if (equals == std::string_view::npos) throw Error("must be a JSON object");
    pairs[std::string(trim(pair.substr(0, equals)))] = parse_json(pair.substr(equals + 1));
  }
  return pairs;
}

// A kind has a count, or an object with one beside the sizes that vLLM profiles with.
Value counts(serving::VisionOptions& options) {
  Value value = word("JSON", "", [&options](const std::string& given) {
    const Json limits = trim(given).starts_with('{') ? parse_json(given) : parse_pairs(given);
    for (const auto& [kind, count] : limits.items()) {
      if (kind != "image" && kind != "video" && kind != "audio")
        throw Error("names \"{:.40}\", but the kinds are image, video and audio", kind);
    }
    for (const auto& [kind, most] :
         {std::pair{"image", &options.images}, {"video", &options.videos}}) {
      Json count = limits.value(kind, Json(*most));
      if (count.is_object()) count = count.value("count", Json(*most));
      if (!count.is_number_integer() || count < 0 || count > 1'000'000)
        throw Error("must give {} a count of 0 or more", kind);
      *most = count.get<int>();
    }
  });
  value.shape = Shape::json;
  return value;
}

Value cache_size(uint64_t& bytes) {
  return word("GIB", "1", [&bytes](const std::string& given) {
    const double size = parse_number(given);
    if (std::isnan(size) || size < 0 || size > 0x1p20) throw Error("must be from 0 to 2^20");
    bytes = static_cast<uint64_t>(std::ldexp(size, 30));
  });
}

}  // namespace

FlagGroup media_flags(serving::Options& options) {
  serving::VisionOptions& vision = options.engine.vision;
  serving::MediaOptions& media = options.media;
  return {
      "Images, video and speech",
      {
          {"--limit-mm-per-prompt", counts(vision),
           R"(The most in a prompt, as {"image": 4, "video": 0}. Each is 999 unless it is named.)"},
          {"--language-model-only", toggle(vision.text_only),
           "Take no images or video, and leave their encoder out of memory."},
          {"--mm-processor-kwargs", json_object(vision.processor_changes),
           R"(Settings of the model's processor, such as {"max_pixels": 1003520}.)"},
          {"--mm-processor-cache-gb", cache_size(media.cache_bytes),
           "Host memory for images and videos that have been decoded and resized."},
          {"--allowed-local-media-path", any_text(media.local_root, "FOLDER"),
           "Let file URLs name what is under this folder."},
          {"--allowed-media-domains", list(media.domains, "HOST"),
           "Download only from these hosts, at every redirect."},
          {"--allow-private-media-addresses", toggle(media.private_addresses),
           "Also download from loopback, private and link-local addresses."},
          {"--media-io-kwargs", missing(Shape::json)},
          {"", toggle(media.redirects), "If 0, a download follows no redirect.",
           "VLLM_MEDIA_URL_ALLOW_REDIRECTS"},
          {"", integer(media.image_seconds, 1), "Seconds to download an image.",
           "VLLM_IMAGE_FETCH_TIMEOUT"},
          {"", integer(media.video_seconds, 1), "Seconds to download a video.",
           "VLLM_VIDEO_FETCH_TIMEOUT"},
          {"", integer(media.audio_seconds, 1), "Seconds to download a recording.",
           "VLLM_AUDIO_FETCH_TIMEOUT"},
          {"", integer(media.image_pixels, 1), "The most pixels in an image or a frame.",
           "VLLM_MAX_IMAGE_PIXELS"},
          {"", integer(media.audio_mebibytes, 1), "The largest recording, in MiB.",
           "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB"},
          {"", integer(media.audio_duration, 1), "The longest recording, in seconds.",
           "VLLM_MAX_AUDIO_DECODE_DURATION_S"},
      }};
}

}  // namespace quire::cli
