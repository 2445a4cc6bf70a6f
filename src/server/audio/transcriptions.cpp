// POST /v1/audio/transcriptions and /v1/audio/translations

#include "server/audio/transcriptions.h"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "server/audio/reply.h"
#include "server/errors.h"
#include "server/field_sets.h"
#include "server/generate.h"
#include "server/http/form.h"
#include "server/openai/call.h"
#include "server/request_id.h"
#include "server/workers.h"

namespace quire::server::audio {
namespace {

using serving::Attachment;
using serving::TranscriptPiece;

constexpr int kMaxTextBytes = 1 << 16;

struct AudioCall {
  openai::Call common;
  serving::TranscriptionRequest request;
  std::optional<std::string> file;
  std::optional<std::string> url;
  std::string format = "json";
  std::vector<std::string> granularities;
  bool reports_usage = false;

  Fields own_fields() {
    return {
        field("file", file,
              Kind<std::string>{"a file", refuse_text, R"({"type":"string","format":"binary"})"},
              "The recording, in a form. Give either this or `file_url`."),
        field("file_url", url, kind::text(),
              "The recording, in a JSON body: a data, file or HTTP URL."),
        field("language", request.language, kind::text(64),
              "The spoken language, as a code such as `de`. It is detected if it is not given."),
        field("prompt", request.context, kind::text(kMaxTextBytes),
              "Text that came before, or that shows how to spell. Its end is kept, up to half of "
              "the context."),
        field("response_format", format,
              kind::one_of({"json", "text", "verbose_json", "srt", "vtt"}),
              "The last three have the times of segments.")
            .defaults_to("\"json\""),
        field("timestamp_granularities", granularities,
              kind::list_of(kind::one_of({"segment"}), "\"segment\""), "Words have no times."),
        field("temperature", common.request.temperature, kind::number(0, 2),
              "0 takes the likeliest token.")
            .defaults_to("0"),
        field("max_completion_tokens", common.request.max_tokens, kind::integer(1),
              "For each window of 30 s."),
        field("stream_include_usage", reports_usage, kind::boolean(),
              "End a stream with a count of its tokens."),
        unbuilt("include", {"[]"}),
        unbuilt("to_language", {R"("en")"}),
        unbuilt("hotwords", {R"("")"}),
        unbuilt("use_beam_search", {"false"}),
        unbuilt("length_penalty", {"1"}),
        unbuilt("n", {"1"}),
        unbuilt("chunking_strategy", {R"("auto")"}),
        unbuilt("stream_continuous_usage_stats", {"false"}),
    };
  }

  Fields fields() {
    return Fields{model_field(common.model)} + own_fields() +
           only(common.fields(),
                {"stream", "top_p", "top_k", "min_p", "seed", "repetition_penalty",
                 "presence_penalty", "frequency_penalty", "priority", "cache_salt"});
  }

  static std::string refuse_text(const Json& value) {
    kind::expect_type(false, value);
    return {};
  }
};

// A form has only text. A field that takes anything else gets the JSON that the text spells.
Json value_of(const http::FormPart& part, const Field& field) {
  if (part.content.size() > kMaxTextBytes || !utf8::is_valid(part.content)) {
    throw ShapeError(std::string(field.name), "{} must be UTF-8 text of at most {} bytes.",
                     field.name, kMaxTextBytes);
  }
  if (field.schema.find(R"("string")") != std::string::npos) return part.content;
  if (part.content == "True" || part.content == "False") return part.content == "True";
  try {
    return parse_json(part.content);
  } catch (const Error&) {
    return part.content;
  }
}

void read_form(const http::Request& request, AudioCall& call) {
  const Fields fields = call.fields();
  Json members = Json::object();
  for (const http::FormPart& part : http::read_form(request)) {
    const bool is_list = part.name.ends_with("[]");
    const std::string name = part.name.substr(0, part.name.size() - (is_list ? 2 : 0));
    const auto field = std::ranges::find(fields, name, &Field::name);
    // A page's form could send it, and make the server download.
    if (name == "file_url") throw RequestError("file_url", "file_url is only for a JSON body.");
    if (name == "file") {
      call.file = part.content;
    } else if (field != fields.end() && (is_list || name == "timestamp_granularities")) {
      if (!members[name].is_array()) members[name] = Json::array();
      members[name].push_back(value_of(part, *field));
    } else if (field != fields.end() && !part.content.empty()) {
      members[name] = value_of(part, *field);
    }
  }
  read_fields(members, fields);
}

std::function<void(TranscriptPiece)> sink_for(const Context& context, const ExchangePtr& exchange,
                                              const AudioCall& call) {
  const auto reply = std::make_shared<Reply>(Reply::Heading{
      exchange->request().id, context.model_name(call.common.request.adapter.get()), call.format,
      call.request.translates, *call.common.request.temperature, call.reports_usage});
  if (call.common.request.streams) {
    return [exchange, reply](TranscriptPiece piece) {
      const bool is_last = piece.ending.has_value();
      exchange->write(reply->events(std::move(piece)), is_last);
    };
  }
  return [&context, exchange, reply](TranscriptPiece piece) {
    if (!reply->add(std::move(piece))) return;
    context.lanes.replies.run([exchange, reply] {
      answer_or_refuse(*exchange, [&] { exchange->respond(reply->whole()); });
    });
  };
}

template <bool kTranslates>
void create(const Context& context, const ExchangePtr& exchange) {
  AudioCall call;
  http::Request& http_request = exchange->request();
  if (http::is_form(http_request)) {
    read_form(http_request, call);
    std::string().swap(http_request.body);
  } else {
    const auto body = read_body(std::move(http_request.body), call.fields());
  }
  if (!call.file && !call.url) throw ShapeError("file", "file is required.");
  call.common.finish(context, http_request);
  serving::Request& settings = call.common.request;
  const bool streams = settings.streams;
  if (streams && call.format != "json" && call.format != "text")
    throw RequestError("response_format", "A stream has only text, so it cannot be in {}.",
                       call.format);
  settings.temperature = settings.temperature.value_or(0);
  settings.arrival = http_request.arrival;
  settings.replica = context.find_replica(http_request);
  http_request.id =
      (kTranslates ? "translate-" : "transcribe-") + call.common.request_id.value_or(random_id());

  serving::TranscriptionRequest& request = call.request;
  request.audio.field = call.file ? "file" : "file_url";
  request.audio.sources.push_back(call.file
                                      ? Attachment::Source(Attachment::File{std::move(*call.file)})
                                      : Attachment::Url{std::move(*call.url)});
  request.translates = kTranslates;
  request.wants_times = call.format != "json" && call.format != "text";
  request.wants_odds = call.format == "verbose_json";
  request.settings = settings;
  request.is_cancelled = [&] { return exchange->closed(); };
  auto sink = sink_for(context, exchange, call);
  const Workers::Aside aside;
  exchange->keep(std::make_shared<serving::Generation>(
      serving::transcribe(context.service, std::move(request), std::move(sink))));
  if (streams) start_events(*exchange);
}

std::string schema() { return schema_of(AudioCall().fields()); }

}  // namespace

std::vector<Route> routes() {
  return {{"/v1/audio/transcriptions", "POST", Route::Kind::upload, create<false>,
           "The text of a recording", schema},
          {"/v1/audio/translations", "POST", Route::Kind::upload, create<true>,
           "The text of a recording, in English", schema}};
}

std::string describe_fields() { return describe(AudioCall().own_fields()); }

}  // namespace quire::server::audio
