#pragma once

#include <memory>
#include <string>

namespace quire::models {
class Vision;
}

namespace quire::serving {

// Whether a loaded model takes images.
struct Sight {
  std::shared_ptr<const models::Vision> vision;  // Null if it does not.
  std::string lack;                              // Why not, if the checkpoint has an encoder.
};

}  // namespace quire::serving
