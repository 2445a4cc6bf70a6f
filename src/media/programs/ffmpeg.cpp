#include "media/programs/ffmpeg.h"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <system_error>

#include <sys/mman.h>

#include "base/error.h"

namespace quire::media {
namespace {

// None of these opens another file, as a playlist would. MOV's references are off by default.
constexpr const char* kContainers = "mov,matroska,avi,mpegts,mpeg,flv,aac";
constexpr const char* kThreads = "2";

// A pipe would not do: many MP4 files have their index at the end.
Descriptor in_memory(std::string_view bytes) {
  Descriptor file(memfd_create("media", MFD_CLOEXEC));
  while (!bytes.empty()) {
    const ssize_t count = file ? write(file.number(), bytes.data(), bytes.size()) : -1;
    if (count < 0 && errno != EINTR)
      throw Error("it cannot be handed to ffmpeg ({})", std::generic_category().message(errno));
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return file;
}

}  // namespace

Ffmpeg::Ffmpeg(std::string_view file, std::string_view format, int64_t frame_pixels,
               Deadline deadline)
    : format_(format),
      frame_pixels_(frame_pixels),
      deadline_(std::move(deadline)),
      file_(in_memory(file)) {}

Process Ffmpeg::probe(const Arguments& options) const { return start({"ffprobe"}, options); }

// Without -reinit_filter 0, filters would count frames afresh whenever the size changes.
Process Ffmpeg::convert(const Arguments& output_options) const {
  Arguments output = output_options;
  output.insert(output.end(), {"-threads", "1", "pipe:1"});
  return start({"ffmpeg", "-nostdin", "-xerror", "-filter_threads", "1", "-noautorotate",
                "-reinit_filter:v", "0"},
               output);
}

Process Ffmpeg::start(Arguments command, const Arguments& after_input) const {
  // This is for frames that outgrow the header. It leaves room for the decoders' padding.
  const int64_t pixels = std::min<int64_t>(frame_pixels_, INT_MAX / 2) + (1 << 24);
  command.insert(command.end(), {"-v", "quiet", "-protocol_whitelist", "file", "-format_whitelist",
                                 kContainers, "-threads", kThreads, "-max_pixels",
                                 std::to_string(pixels), "-i", "file:/proc/self/fd/0"});
  command.insert(command.end(), after_input.begin(), after_input.end());
  try {
    return {command, file_, deadline_};
  } catch (const std::system_error& fault) {
    if (fault.code() == std::errc::no_such_file_or_directory)
      throw Error("reading {} needs the program {} on the server's PATH", format_, command[0]);
    throw Error("{} cannot be started ({})", command[0], fault.code().message());
  }
}

}  // namespace quire::media
