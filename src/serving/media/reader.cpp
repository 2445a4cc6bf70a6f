#include "serving/media/reader.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/machine.h"
#include "media/audio.h"
#include "media/base64.h"
#include "media/fetch.h"
#include "models/vision/vision.h"
#include "serving/speech/speech_model.h"

namespace quire::serving {
namespace {

using enum Attachment::Kind;
using File = Attachment::File;

constexpr size_t kImageBytes = size_t{64} << 20;
constexpr size_t kVideoBytes = size_t{256} << 20;
constexpr int64_t kVideoPixels = int64_t{1} << 29;  // Of the frames that are kept, once resized.
constexpr double kVideoDuration = 4 * 3600;
constexpr std::chrono::seconds kVideoDecoding{120};
constexpr size_t kMaxFrames = 1 << 12;
constexpr int kOpenFiles = 64;
constexpr int64_t kRecordedBytes = int64_t{512} << 20;

// vLLM's form of a list of frames: this, and then the JPEG files with commas between them.
constexpr std::string_view kFrameList = "data:video/jpeg;base64,";

auto blaming(const Attachment& attachment, auto work) {
  try {
    return work();
  } catch (const Error& fault) {
    throw RequestError(attachment.field, "{} cannot be used: {}.", attachment.field, fault.what());
  }
}

std::vector<Attachment::Source> split_frames(std::string_view list) {
  std::vector<Attachment::Source> frames;
  for (size_t end = 0; end != std::string_view::npos && frames.size() <= kMaxFrames;) {
    end = list.find(',');
    frames.emplace_back(File{media::decode_base64(list.substr(0, end), kImageBytes)});
    if (end != std::string_view::npos) list.remove_prefix(end + 1);
  }
  return frames;
}

Digest key_of(const Attachment& attachment, const Json& changes, const std::string& salt) {
  Sha256 hash;
  const auto add = [&](const auto& list) {
    const size_t size = std::size(list);
    hash.update(std::as_bytes(std::span(&size, 1))).update(std::as_bytes(std::span(list)));
  };
  const auto [rate, indices, total] = attachment.frames.value_or(Attachment::Timing{});
  add(salt);
  add(dump_json(changes));
  add(fmt::format("{} {} {} {}", attachment.kind == video, attachment.frames.has_value(),
                  rate.value_or(0), total.value_or(0)));
  add(indices);
  for (const Attachment::Source& source : attachment.sources) {
    const auto* image = std::get_if<media::Image>(&source);
    add(std::array{image != nullptr ? image->size.width : 0});
    image != nullptr ? add(image->rgb) : add(std::get<File>(source).bytes);
  }
  return hash.finish();
}

media::Image decode(Attachment::Source source, int64_t most_pixels) {
  if (auto* image = std::get_if<media::Image>(&source)) return std::move(*image);
  return media::decode_image(std::get<File>(source).bytes, most_pixels);
}

models::Clip decode_frames(Attachment attachment, const Json& changes,
                           const media::VideoLimits& limits,
                           const std::function<media::Resizing(media::Size, int)>& size_frames) {
  const auto count = static_cast<int>(attachment.sources.size());
  const Attachment::Timing& timing = *attachment.frames;
  const double usual_rate = models::Config::from(changes, "mm_processor_kwargs").positive("fps", 2);
  models::Clip clip{.indices = timing.indices,
                    .total = timing.total.value_or(count),
                    .rate = timing.rate.value_or(usual_rate)};
  if (clip.indices.empty()) {
    clip.indices.resize(count);
    std::iota(clip.indices.begin(), clip.indices.end(), 0);
  }
  if (std::ssize(clip.indices) != count || clip.total <= 0 || !(clip.rate > 0))
    throw Error("its rate, its length or its indices do not fit its frames");
  media::Size size{};
  media::Resizing resizing{};
  for (Attachment::Source& source : attachment.sources) {
    limits.deadline.time_left();
    const media::Image frame = decode(std::move(source), limits.frame_pixels);
    if (clip.frames.empty()) resizing = size_frames(size = frame.size, count);
    if (frame.size != size) throw Error("its frames differ in size");
    if (resizing.size.pixels() * count > limits.kept_pixels)
      throw Error("its frames have more than {} pixels in all, once resized", limits.kept_pixels);
    clip.frames.push_back(media::resize(frame, resizing.size, resizing.filter));
  }
  return clip;
}

}  // namespace

MediaReader::MediaReader(Sight sight, const Options& options)
    : sight_(std::move(sight)),
      options_(options.media),
      limits_(options.engine.vision),
      cache_(options.media.cache_bytes),
      files_(kOpenFiles),
      decoders_(std::clamp(usable_cores() / 2, 2, 16)),
      recorded_bytes_(kRecordedBytes) {
  std::error_code ignored;
  if (sight_.vision && !options_.local_root.empty() &&
      !std::filesystem::is_directory(options_.local_root, ignored))
    throw Error("--allowed-local-media-path is {}, which is no folder", options_.local_root);
}

void MediaReader::check(const std::vector<Attachment>& attachments) const {
  int images = 0;
  int videos = 0;
  for (const auto& [kind, field, sources, frames] : attachments) {
    const char* name = kind == image ? "image" : kind == video ? "video" : "audio";
    if (!sight_.vision || kind == audio || (kind == video && !sight_.vision->traits().video)) {
      throw RequestError(field, "{} cannot be used: this model takes no {} input{}{}.", field, name,
                         sight_.lack.empty() ? "" : ", as ", sight_.lack);
    }
    const int most = kind == image ? limits_.images : limits_.videos;
    if (++(kind == image ? images : videos) > most) {
      throw RequestError(field,
                         "At most {} {}(s) may be provided in one prompt. The flag for that is "
                         "--limit-mm-per-prompt.",
                         most, name);
    }
  }
}

Attachment MediaReader::download(const Attachment& attachment,
                                 const std::function<bool()>& is_cancelled) const {
  const Attachment::Kind kind = attachment.kind;
  const int seconds = kind == image   ? options_.image_seconds
                      : kind == video ? options_.video_seconds
                                      : options_.audio_seconds;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  media::FetchPolicy policy{.local_root = options_.local_root,
                            .domains = options_.domains,
                            .private_addresses = options_.private_addresses,
                            .max_bytes = kind == image ? kImageBytes
                                         : kind == video
                                             ? kVideoBytes
                                             : static_cast<size_t>(options_.audio_mebibytes) << 20,
                            .is_cancelled = is_cancelled};
  if (!options_.redirects) policy.max_redirects = 0;
  if (attachment.sources.empty() || attachment.sources.size() > kMaxFrames)
    throw Error("it must have from 1 to {} frames", kMaxFrames);

  Attachment own = attachment;
  if (const auto* url = std::get_if<Attachment::Url>(&attachment.sources.front());
      url != nullptr && kind == video && !attachment.frames && url->text.starts_with(kFrameList)) {
    own.sources = split_frames(std::string_view(url->text).substr(kFrameList.size()));
    own.frames.emplace();
    return download(own, is_cancelled);
  }
  for (Attachment::Source& source : own.sources) {
    if (const auto* url = std::get_if<Attachment::Url>(&source)) {
      const auto left =
          std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
      policy.timeout = std::max(left, std::chrono::milliseconds(1));
      source = File{media::fetch(url->text, policy)};
    }
    const auto* file = std::get_if<File>(&source);
    if (file == nullptr) continue;
    if (file->bytes.size() > policy.max_bytes)
      throw Error("it has {} bytes, and the limit is {}", file->bytes.size(), policy.max_bytes);
    policy.max_bytes -= file->bytes.size();
  }
  return own;
}

models::Passage MediaReader::process(Attachment attachment, const Json& changes, int room,
                                     const std::function<bool()>& is_cancelled) const {
  const models::Vision& vision = *sight_.vision;
  Attachment::Source& first = attachment.sources.front();
  if (attachment.kind == image)
    return vision.read_image(decode(std::move(first), options_.image_pixels), changes, room);
  const media::VideoLimits limits{options_.image_pixels, kVideoPixels, kVideoDuration,
                                  media::Deadline(kVideoDecoding, is_cancelled)};
  const auto size_frames = [&](media::Size size, int count) {
    return vision.size_frames(size, count, changes, room);
  };
  if (attachment.frames)
    return vision.read_video(decode_frames(std::move(attachment), changes, limits, size_frames));
  models::Clip clip{};
  const auto choose = [&](const media::VideoInfo& info) {
    clip = {
        .indices = vision.choose_frames(info, changes), .total = info.frames, .rate = info.rate};
    return media::FrameChoice{clip.indices,
                              size_frames(info.size, static_cast<int>(clip.indices.size()))};
  };
  clip.frames = media::decode_video(std::get<File>(first).bytes, limits, choose);
  return vision.read_video(clip);
}

PassageCache::Pointer MediaReader::read_passage(const Attachment& attachment,
                                                const Attachments& all, const std::string& salt,
                                                int room) {
  return blaming(attachment, [&] {
    const Json changes = all.changes != nullptr ? *all.changes : Json::object();
    const Allowance::Share file = files_.wait_for(1, all.is_cancelled);
    Attachment own = download(attachment, all.is_cancelled);
    const Digest key = key_of(own, changes, salt);
    if (PassageCache::Pointer known = cache_.find(key)) return known;
    const Allowance::Share turn = decoders_.wait_for(1, all.is_cancelled);
    models::Passage passage = process(std::move(own), changes, room, all.is_cancelled);
    for (auto& part : passage.parts) {
      if (auto* piece = std::get_if<models::Passage::Piece>(&part))
        piece->item = salted(piece->item, salt);
    }
    auto result = std::make_shared<const models::Passage>(std::move(passage));
    cache_.add(key, result);
    return result;
  });
}

std::shared_ptr<const Recording> MediaReader::read_sound(
    const Attachment& attachment, const SpeechModel& model,
    const std::function<bool()>& is_cancelled) {
  return blaming(attachment, [&] {
    const Allowance::Share file = files_.wait_for(1, is_cancelled);
    const Attachment own = download(attachment, is_cancelled);
    const Allowance::Share turn = decoders_.wait_for(1, is_cancelled);
    recorded_bytes_.wait_for(0, is_cancelled);  // Its size is known only once it is decoded.
    Recording recording =
        model.listen(media::decode_audio(std::get<File>(own.sources.front()).bytes, model.rate(),
                                         options_.audio_duration, is_cancelled));
    const auto bytes = static_cast<int64_t>(std::span(recording.bands).size_bytes());
    const auto kept = std::make_shared<std::pair<Recording, Allowance::Share>>(
        std::move(recording), recorded_bytes_.take(bytes));
    return std::shared_ptr<const Recording>(kept, &kept->first);
  });
}

std::shared_ptr<const MediaItem> salted(const std::shared_ptr<const MediaItem>& item,
                                        const std::string& salt) {
  if (salt.empty()) return item;
  auto own = std::make_shared<MediaItem>(*item);
  own->digest = Sha256()
                    .update(std::as_bytes(std::span(item->digest)))
                    .update(std::as_bytes(std::span(salt)))
                    .finish();
  return own;
}

}  // namespace quire::serving
