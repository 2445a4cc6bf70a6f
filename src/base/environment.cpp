#include "base/environment.h"

#include <cctype>

namespace quire {

bool environment_switch(const char* name) {
  std::string value = environment(name).value_or("");
  for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

}  // namespace quire
