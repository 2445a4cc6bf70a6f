#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "server/json_writer.h"

namespace quire::server {

// Appends a server-sent event that gives its type twice: as its name, and in its data.
void append_event(std::string& out, std::string_view type,
                  std::invocable<JsonWriter&> auto write_members) {
  out.append("event: ").append(type).append("\ndata: {");
  JsonWriter json(out);
  json.member("type", type);
  write_members(json);
  out += "}\n\n";
}

}  // namespace quire::server
