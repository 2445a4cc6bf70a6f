#include "base/environment.h"

#include "base/strings.h"

namespace quire {

bool environment_switch(const char* name) {
  const std::string value = lower_case(environment(name).value_or(""));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

}  // namespace quire
