#pragma once

#include <string_view>

#include "base/error.h"

namespace quire::media {

enum class FileType {
  unknown,
  empty,
  jpeg,
  png,
  webp,
  gif,
  bmp,
  tiff,
  heic,
  avif,
  jpeg_xl,
  svg,
  pdf,
  html,
  wav,
  flac,
  mp3,
  ogg,
  aac,
  mp4,
  matroska,
  avi,
};

// Judges by the first bytes.
FileType file_type(std::string_view file);

// An ID3 tag may stand before any kind of sound.
std::string_view without_id3_tags(std::string_view file);

// Says what was sent, and what is `supported`.
Error unsupported(FileType type, std::string_view supported);

}  // namespace quire::media
