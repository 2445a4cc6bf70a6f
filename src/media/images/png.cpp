#include <algorithm>
#include <limits>
#include <new>
#include <span>
#include <string>
#include <string_view>

#include <png.h>

#include "base/strings.h"
#include "media/images/decoders.h"
#include "media/images/escape.h"
#include "media/images/orientation.h"
#include "media/images/pixels.h"

namespace quire::media {
namespace {

// Text is inflated because it may hold the orientation. What is beyond these limits is skipped.
constexpr size_t kMaxTextBytes = size_t{1} << 20;
constexpr int kMaxTexts = 64;
constexpr size_t kNoLimit = std::numeric_limits<size_t>::max();

// ImageMagick's form: an empty line, a name, a length, and then lines of hexadecimal.
std::string from_raw_profile(std::string_view text) {
  for (int line = 0; line < 3; ++line) text.remove_prefix(text.find('\n') + 1);
  std::string bytes;
  for (text = trim(text); text.size() >= 2; text = trim(text.substr(2))) {
    uint8_t byte = 0;
    std::from_chars(text.data(), text.data() + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

class PngReader {
 public:
  explicit PngReader(std::string_view file) : rest_(file) {}
  PngReader(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Size read_header() {
    escape_.run([&] {
      png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning);
      info_ = png_create_info_struct(png_);
      if (info_ == nullptr) throw std::bad_alloc();
      png_set_read_fn(png_, this, on_read);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // The caller has its own.
      png_set_chunk_malloc_max(png_, kMaxTextBytes);
      png_set_chunk_cache_max(png_, kMaxTexts);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                  reinterpret_cast<const uint8_t*>("eXIf\0iTXt\0tEXt\0zTXt"), 4);
      png_read_info(png_, info_);
    });
    return {static_cast<int>(png_get_image_height(png_, info_)),
            static_cast<int>(png_get_image_width(png_, info_))};
  }

  Image read_pixels(Size size) {
    int passes = 0;
    escape_.run([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_gray_to_rgb(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const size_t row_bytes = png_get_rowbytes(png_, info_);
    std::vector<uint8_t> pixels(row_bytes * size.height);
    escape_.run([&] {
      for (int row = 0; row < passes * size.height; ++row) {
        // With the last row libpng inflates all the data that is left, which could be gigabytes.
        allowance_ = 4 * row_bytes + (size_t{256} << 10);
        png_read_row(png_, &pixels[row % size.height * row_bytes], nullptr);
      }
      allowance_ = kNoLimit;
      png_read_end(png_, info_);
    });
    if (png_get_channels(png_, info_) == 4) {
      lay_over_white(pixels.data(), size.pixels(), pixels.data());
      pixels.resize(size.pixels() * 3);
    }
    return {size, std::move(pixels)};
  }

  Orientation orientation() const {
    uint8_t* exif = nullptr;
    png_uint_32 size = 0;
    png_get_eXIf_1(png_, info_, &size, &exif);
    const std::string_view xmp = text("XML:com.adobe.xmp");
    if (size > 0) return read_orientation({reinterpret_cast<const char*>(exif), size}, xmp);
    return read_orientation(from_raw_profile(text("Raw profile type exif")), xmp);
  }

 private:
  std::string_view text(std::string_view key) const {
    png_text* texts = nullptr;
    const int count = png_get_text(png_, info_, &texts, nullptr);
    for (const png_text& entry : std::span(texts, count)) {
      if (entry.key == key) return entry.text;
    }
    return {};
  }

  [[noreturn]] static void on_error(png_struct* png, const char* message) {
    auto& reader = *static_cast<PngReader*>(png_get_error_ptr(png));
    reader.escape_.fail("the PNG file is damaged ({})", message);
  }

  static void on_warning(png_struct* /*png*/, const char* /*message*/) {}

  static void on_read(png_struct* png, uint8_t* out, size_t size) {
    auto& reader = *static_cast<PngReader*>(png_get_io_ptr(png));
    if (size > reader.rest_.size()) reader.escape_.fail("the PNG file is cut short");
    if (size > reader.allowance_) reader.escape_.fail("the PNG file has more data than pixels");
    std::copy_n(reader.rest_.data(), size, out);
    reader.rest_.remove_prefix(size);
    reader.allowance_ -= size;
  }

  std::string_view rest_;
  size_t allowance_ = kNoLimit;
  png_struct* png_ = nullptr;
  png_info* info_ = nullptr;
  Escape escape_;
};

}  // namespace

Image decode_png(std::string_view file, int64_t max_pixels) {
  PngReader reader(file);
  const Size size = reader.read_header();
  check_size(size, max_pixels);
  Image image = reader.read_pixels(size);
  return orient(std::move(image), reader.orientation());  // It may be stored after the pixels.
}

}  // namespace quire::media
