#include "server/chat_media.h"

#include "serving/media/message_parts.h"

namespace quire::server {

Fields media_fields(serving::Chat& chat) {
  constexpr int kMaxSettings = 256;
  return {field("mm_processor_kwargs", chat.processor_changes, kind::object(kMaxSettings),
                "Settings of the processor of images and video. They win over "
                "`--mm-processor-kwargs`."),
          unbuilt("media_io_kwargs", {"{}"})};
}

Workers::Aside step_aside(serving::Chat& chat, const http::Exchange& exchange) {
  chat.is_cancelled = [&exchange] { return exchange.closed(); };
  return Workers::Aside(chat.messages != nullptr && serving::has_attachments(*chat.messages));
}

}  // namespace quire::server
