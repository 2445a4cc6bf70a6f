#include <cstring>
#include <memory>
#include <string_view>

#include <webp/decode.h>
#include <webp/demux.h>

#include "base/error.h"
#include "media/images/decoders.h"
#include "media/images/orientation.h"
#include "media/images/pixels.h"

namespace quire::media {
namespace {

std::string_view chunk(const WebPDemuxer* demuxer, const char* name) {
  WebPChunkIterator found;
  if (WebPDemuxGetChunk(demuxer, name, 1, &found) == 0) return {};
  const std::string_view bytes(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  return bytes;
}

Error fault_of(const WebPData& file) {
  WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
  WebPDemuxDelete(WebPDemuxPartial(&file, &state));
  const bool is_short = state == WEBP_DEMUX_PARSING_HEADER || state == WEBP_DEMUX_PARSED_HEADER;
  return Error("the WebP file is {}", is_short ? "cut short" : "damaged");
}

}  // namespace

// The decoder of animations takes still images too.
Image decode_webp(std::string_view file, int64_t max_pixels) {
  const WebPData data{reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK) throw fault_of(data);
  const Size size{features.height, features.width};
  check_size(size, max_pixels);

  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo canvas;
  uint8_t* rgba = nullptr;
  int time = 0;
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &canvas) == 0 ||
      Size{static_cast<int>(canvas.canvas_height), static_cast<int>(canvas.canvas_width)} != size ||
      WebPAnimDecoderGetNext(decoder.get(), &rgba, &time) == 0) {
    throw fault_of(data);
  }

  Image image = black_image(size);
  if (features.has_alpha != 0) {
    lay_over_white(rgba, size.pixels(), image.rgb.data());
  } else {
    for (int64_t i = 0; i < size.pixels(); ++i) std::memcpy(&image.rgb[3 * i], rgba + 4 * i, 3);
  }
  const WebPDemuxer* demuxer = WebPAnimDecoderGetDemuxer(decoder.get());
  return orient(std::move(image), read_orientation(chunk(demuxer, "EXIF"), chunk(demuxer, "XMP ")));
}

}  // namespace quire::media
