#include <algorithm>
#include <array>
#include <cstdio>  // Before libjpeg, which needs it.
#include <string_view>
#include <vector>

#include <jerror.h>
#include <jpeglib.h>

#include "media/images/decoders.h"
#include "media/images/escape.h"
#include "media/images/orientation.h"
#include "media/images/pixels.h"

namespace quire::media {
namespace {

using namespace std::string_view_literals;

// Encoders write about ten. Each is a pass over the whole image, and can be a few bytes long.
constexpr int kMaxScans = 100;

// Inks are stored inverted, as Adobe does. Pillow assumes so even without Adobe's marker.
void inks_to_rgb(const uint8_t* inks, int pixels, uint8_t* rgb) {
  for (int i = 0; i < pixels; ++i, inks += 4, rgb += 3) {
    for (int c = 0; c < 3; ++c) rgb[c] = (inks[c] * inks[3] + 127) / 255;
  }
}

class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
  }
  JpegReader(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  Size read_header(std::string_view file) {
    escape_.run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(file.data()), file.size());
      jpeg_set_marker_processor(&jpeg_, JPEG_APP0 + 1, on_metadata);
      jpeg_read_header(&jpeg_, TRUE);
    });
    return {static_cast<int>(jpeg_.image_height), static_cast<int>(jpeg_.image_width)};
  }

  Orientation orientation() const { return read_orientation(exif_, xmp_); }

  void read_pixels(Image& image) {
    const int width = image.size.width;
    std::vector<uint8_t> inks(jpeg_.num_components == 4 ? 4 * width : 0);
    jpeg_.out_color_space = inks.empty() ? JCS_RGB : JCS_CMYK;
    escape_.run([&] {
      jpeg_start_decompress(&jpeg_);
      for (int64_t y = 0; y < image.size.height; ++y) {
        uint8_t* rgb = &image.rgb[y * width * 3];
        uint8_t* row = inks.empty() ? rgb : inks.data();
        jpeg_read_scanlines(&jpeg_, &row, 1);
        if (!inks.empty()) inks_to_rgb(row, width, rgb);
      }
      jpeg_finish_decompress(&jpeg_);
    });
  }

 private:
  static JpegReader& owner(auto* jpeg) { return *static_cast<JpegReader*>(jpeg->client_data); }

  [[noreturn]] static void on_error(j_common_ptr jpeg) {
    Escape& escape = owner(jpeg).escape_;
    const int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF) escape.fail("the JPEG file is cut short");
    std::array<char, JMSG_LENGTH_MAX> text{};
    jpeg->err->format_message(jpeg, text.data());
    const bool is_rare = code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED;
    escape.fail("the JPEG file is {} ({})", is_rare ? "of a rare kind" : "damaged", text.data());
  }

  // After most warnings libjpeg would make pixels up. Cameras cause these, and they do no harm.
  static void on_message(j_common_ptr jpeg, int level) {
    constexpr std::array<int, 4> kHarmless{JWRN_EXTRANEOUS_DATA, JWRN_JFIF_MAJOR, JWRN_ADOBE_XFORM,
                                           JWRN_NOT_SEQUENTIAL};
    if (level < 0 && std::ranges::count(kHarmless, jpeg->err->msg_code) == 0) on_error(jpeg);
  }

  static void on_progress(j_common_ptr jpeg) {
    JpegReader& reader = owner(jpeg);
    if (reader.jpeg_.input_scan_number > kMaxScans)
      reader.escape_.fail("the JPEG file has more than {} scans", kMaxScans);
  }

  // jpeg_save_markers would copy and keep them all, however many they are.
  static boolean on_metadata(j_decompress_ptr jpeg) {
    JpegReader& reader = owner(jpeg);
    jpeg_source_mgr& source = *jpeg->src;
    const uint8_t* bytes = source.next_input_byte;
    const size_t size = source.bytes_in_buffer < 2 ? 2 : std::max(2, bytes[0] << 8 | bytes[1]);
    if (size > source.bytes_in_buffer) reader.escape_.fail("the JPEG file is cut short");
    const std::string_view body(reinterpret_cast<const char*>(bytes) + 2, size - 2);
    if (body.starts_with("Exif\0\0"sv) && reader.exif_.empty()) reader.exif_ = body;
    if (body.starts_with("http://ns.adobe.com/xap/1.0/\0"sv)) reader.xmp_ = body;
    source.next_input_byte += size;
    source.bytes_in_buffer -= size;
    return TRUE;
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = on_progress};
  Escape escape_;
  std::string_view exif_;
  std::string_view xmp_;
};

}  // namespace

Image decode_jpeg(std::string_view file, int64_t max_pixels) {
  JpegReader reader;
  const Size size = reader.read_header(file);
  check_size(size, max_pixels);
  const Orientation orientation = reader.orientation();
  Image image = black_image(size);
  reader.read_pixels(image);
  return orient(std::move(image), orientation);
}

}  // namespace quire::media
