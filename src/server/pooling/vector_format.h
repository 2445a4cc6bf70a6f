#pragma once

#include <span>
#include <string>

#include "server/fields.h"
#include "server/json_writer.h"

namespace quire::server::pooling {

// In the fewest digits that give the same float back.
void write_floats(JsonWriter& json, std::span<const float> values);

// How a request wants its vectors written.
struct VectorFormat {
  std::string encoding = "float";
  std::string type = "float32";
  std::string byte_order = "native";

  Fields fields();

  void write(JsonWriter& json, std::span<const float> values) const;
  // A list for each row. In Base64, the rows run together.
  void write_rows(JsonWriter& json, std::span<const float> values, size_t width) const;
};

}  // namespace quire::server::pooling
