#include "media/video.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>

#include "base/error.h"
#include "media/faults.h"
#include "media/file_type.h"
#include "media/images/pixels.h"
#include "media/programs/video_stream.h"

namespace quire::media {
namespace {

constexpr std::string_view kFormats = "MP4, MOV, WebM, Matroska, AVI, FLV and MPEG";

// A binary search, since ffmpeg evaluates it for each frame and limits its depth.
std::string is_one_of(std::span<const int> indices) {
  if (indices.size() == 1) return fmt::format("eq(n,{})", indices[0]);
  const size_t half = indices.size() / 2;
  return fmt::format("if(lt(n,{}),{},{})", indices[half], is_one_of(indices.first(half)),
                     is_one_of(indices.subspan(half)));
}

// Gives nothing if the video ends before the last of them.
std::optional<std::vector<Image>> read_frames(const Ffmpeg& ffmpeg, const VideoStream& stream,
                                              const FrameChoice& choice) {
  const auto& [indices, resizing] = choice;
  constexpr size_t kMaxSelected = 3000;  // More might not fit in an argument, so all are sent.
  std::vector<int> distinct = indices;
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  const bool is_selected = distinct.size() <= kMaxSelected;
  const int64_t count = is_selected ? std::ssize(distinct) : distinct.back() + 1;
  const std::string filters =
      fmt::format("select='{}',scale={}:{}", is_selected ? is_one_of(distinct) : "1",
                  stream.size.width, stream.size.height);
  Process decoder =
      ffmpeg.convert({"-map", "0:V:0", "-vf", filters, "-fps_mode", "passthrough", "-frames:v",
                      std::to_string(count), "-pix_fmt", "rgb24", "-f", "rawvideo"});

  std::vector<Image> frames;
  Image frame = black_image(stream.size);
  for (int i = 0; i < count; ++i) {
    if (decoder.read(std::as_writable_bytes(std::span(frame.rgb))) < frame.rgb.size()) {
      if (decoder.has_failed()) throw Error("the video is damaged, or ffmpeg lacks its codec");
      return std::nullopt;
    }
    const int index = is_selected ? distinct[i] : i;
    while (frames.size() < indices.size() && indices[frames.size()] == index) {
      Image& kept = frames.emplace_back(orient(frame, stream.orientation));
      if (resizing) kept = resize(kept, resizing->size, resizing->filter);
    }
  }
  return frames;
}

void check_choice(const FrameChoice& choice, const VideoInfo& info, int64_t max_pixels) {
  const std::vector<int>& indices = choice.indices;
  const Size size = choice.resizing ? choice.resizing->size : info.size;
  if (!std::ranges::is_sorted(indices) || indices.front() < 0 || indices.back() >= info.frames)
    throw Error("the chosen frames are not in order among its {}", info.frames);
  if (std::ssize(indices) > max_pixels / size.pixels()) {
    throw Error("{} of its frames have {} x {} pixels each, and the limit for all is {}",
                indices.size(), size.width, size.height, max_pixels);
  }
}

}  // namespace

std::vector<Image> decode_video(std::string_view file, const VideoLimits& limits,
                                const std::function<FrameChoice(const VideoInfo&)>& choose) {
  const FileType type = file_type(file);
  const bool is_known =
      type == FileType::mp4 || type == FileType::matroska || type == FileType::avi;
  if (!is_known && type != FileType::unknown) throw unsupported(type, kFormats);

  const Ffmpeg ffmpeg(file, "video", limits.frame_pixels, limits.deadline);
  for (const Count count : {Count::packets, Count::decoded_frames}) {
    const VideoStream stream = probe_video(ffmpeg, count);
    if (stream.frames == 0 || stream.size.pixels() == 0) {
      if (!is_known) throw unsupported(type, kFormats);
      throw Error("the file is damaged, has no video, or has frames far beyond {} pixels",
                  limits.frame_pixels);
    }
    const VideoInfo info{stream.orientation.of(stream.size), stream.frames, stream.rate};
    check_size(info.size, limits.frame_pixels);
    check_duration(info.frames / info.rate, limits.seconds);
    const FrameChoice choice = choose(info);
    if (choice.indices.empty()) return {};
    check_choice(choice, info, limits.kept_pixels);
    if (auto frames = read_frames(ffmpeg, stream, choice)) return std::move(*frames);
  }
  throw Error("the video is damaged");
}

}  // namespace quire::media
