#include <string>

#include "base/error.h"
#include "base/strings.h"
#include "media/base64.h"
#include "media/faults.h"
#include "media/urls/schemes.h"
#include "media/urls/syntax.h"

namespace quire::media {

std::string fetch_data(std::string_view rest, const FetchPolicy& policy) {
  const size_t comma = rest.find(',');
  if (comma == std::string_view::npos) throw Error("the data URL has no comma before its data");
  // A browser's recorder may list codecs, with commas: "video/webm;codecs=vp8,opus;base64,...".
  constexpr std::string_view kBase64 = ";base64,";
  const size_t mark = lower_case(rest.substr(0, 1024)).find(kBase64);
  const bool is_base64 =
      mark != std::string::npos && (mark < comma || rest.substr(0, comma).find("codecs=") < comma);
  if (!is_base64) return percent_decode(rest.substr(comma + 1), policy.max_bytes);

  const std::string_view text = rest.substr(mark + kBase64.size());
  if (text.find('%') == std::string_view::npos) return decode_base64(text, policy.max_bytes);
  constexpr size_t kMaxTextPerByte = 12;  // With every digit escaped, and ample white space.
  if (text.size() / kMaxTextPerByte > policy.max_bytes) throw too_large(policy.max_bytes);
  return decode_base64(percent_decode(text, text.size()), policy.max_bytes);
}

}  // namespace quire::media
