#include "media/file_type.h"

#include <algorithm>
#include <array>
#include <string>

#include "base/strings.h"

namespace quire::media {
namespace {

using namespace std::string_view_literals;

struct Signature {
  FileType type;
  std::string_view name;
  std::string_view start;  // In which "." is any byte.
};

// The first that fits counts. Those without a `start` are told by code.
constexpr auto kSignatures = std::to_array<Signature>({
    {FileType::jpeg, "a JPEG image", "\xff\xd8\xff"},
    {FileType::png, "a PNG image", "\x89PNG\r\n\x1a\n"},
    {FileType::webp, "a WebP image", "RIFF....WEBP"},
    {FileType::gif, "a GIF image", "GIF8.a"},
    {FileType::bmp, "a BMP image", "BM....\0\0\0\0"sv},
    {FileType::tiff, "a TIFF image", "II*\0"sv},
    {FileType::tiff, "a TIFF image", "MM\0*"sv},
    {FileType::avif, "an AVIF image", "....ftypavi"},
    {FileType::heic, "a HEIC image", "....ftyphei"},
    {FileType::heic, "a HEIC image", "....ftypmif1"},
    {FileType::jpeg_xl, "a JPEG XL image", "\xff\x0a"},
    {FileType::jpeg_xl, "a JPEG XL image", "....JXL "},
    {FileType::pdf, "a PDF document", "%PDF-"},
    {FileType::wav, "a WAV file", "RIFF....WAVE"},
    {FileType::wav, "a WAV file", "RF64....WAVE"},
    {FileType::flac, "a FLAC file", "fLaC"},
    {FileType::ogg, "an Ogg file", "OggS"},
    {FileType::mp4, "an MP4 file", "....ftyp"},
    {FileType::matroska, "a WebM or Matroska file", "\x1a\x45\xdf\xa3"},
    {FileType::avi, "an AVI file", "RIFF....AVI "},
    {FileType::svg, "an SVG image"},
    {FileType::html, "an HTML page"},
    {FileType::mp3, "an MP3 file"},
    {FileType::aac, "an AAC file"},
    {FileType::empty, "empty"},
    {FileType::unknown, "in an unknown format"},
});

bool fits(std::string_view file, std::string_view start) {
  return !start.empty() &&
         std::ranges::equal(file.substr(0, start.size()), start,
                            [](char byte, char wanted) { return wanted == '.' || byte == wanted; });
}

FileType markup_type(std::string_view file) {
  if (file.starts_with("\xef\xbb\xbf")) file.remove_prefix(3);
  const std::string start = lower_case(trim(file.substr(0, 1024)));
  if (!start.starts_with('<')) return FileType::unknown;
  const size_t html = std::min(start.find("<html"), start.find("<!doctype html"));
  if (start.find("<svg") < html) return FileType::svg;
  return html == std::string::npos ? FileType::unknown : FileType::html;
}

}  // namespace

FileType file_type(std::string_view file) {
  if (file.empty()) return FileType::empty;
  const std::string_view body = without_id3_tags(file);
  const bool is_tagged = body.size() < file.size();
  if (is_tagged && body.starts_with("fLaC")) return FileType::flac;
  for (const Signature& signature : kSignatures) {
    if (fits(file, signature.start)) return signature.type;
  }
  // Frames of MPEG audio start with eleven ones. AAC has zero for the number of the layer.
  if (body.size() >= 2 && body[0] == '\xff' && (body[1] & 0xe0) == 0xe0)
    return (body[1] & 0x06) == 0 ? FileType::aac : FileType::mp3;
  return is_tagged ? FileType::mp3 : markup_type(file);
}

std::string_view without_id3_tags(std::string_view file) {
  constexpr size_t kHeader = 10;
  while (file.size() >= kHeader && file.starts_with("ID3")) {
    size_t size = 0;
    for (const char byte : file.substr(6, 4)) size = size << 7 | (byte & 0x7f);
    const bool has_footer = (file[5] & 0x10) != 0;
    file.remove_prefix(std::min(file.size(), size + (has_footer ? 2 : 1) * kHeader));
  }
  return file;
}

Error unsupported(FileType type, std::string_view supported) {
  return Error("it is {}, and the supported formats are {}",
               std::ranges::find(kSignatures, type, &Signature::type)->name, supported);
}

}  // namespace quire::media
