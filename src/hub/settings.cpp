#include "hub/settings.h"

#include <algorithm>
#include <initializer_list>

#include <pwd.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/strings.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

fs::path home_folder() {
  if (const auto home = environment("HOME")) return *home;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? user->pw_dir : "/";
}

std::optional<std::string> first_set(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (auto value = environment(name)) return value;
  }
  return std::nullopt;
}

fs::path path_from(std::initializer_list<const char*> names, const fs::path& otherwise) {
  const auto value = first_set(names);
  return value ? expand_home(*value) : otherwise;
}

std::string implicit_token(const fs::path& home) {
  if (environment_switch("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  if (const auto token = first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) return *token;
  const fs::path file = path_from({"HF_TOKEN_PATH"}, home / "token");
  std::error_code ignored;
  if (!fs::exists(file, ignored)) return "";
  try {
    return read_file(file);
  } catch (const Error& fault) {
    log::warning("Going on without a token: {}", fault.what());
    return "";
  }
}

std::chrono::seconds timeout_from(const char* name) {
  constexpr double kDefault = 10;
  constexpr double kDay = 86400;  // libcurl refuses much longer ones.
  const auto text = environment(name);
  const auto seconds = text ? to_number<double>(trim(*text)) : kDefault;
  if (!seconds || !(*seconds >= 0)) throw Error("{} is '{}', not a number of seconds", name, *text);
  const double limited = *seconds == 0 ? kDefault : std::clamp(*seconds, 1.0, kDay);
  return std::chrono::seconds(static_cast<int>(limited));
}

}  // namespace

fs::path expand_home(const std::string& path) {
  if (path == "~") return home_folder();
  return path.starts_with("~/") ? home_folder() / path.substr(2) : fs::path(path);
}

Settings read_settings(const ModelReference& model) {
  const fs::path caches = path_from({"XDG_CACHE_HOME"}, home_folder() / ".cache");
  const fs::path home = path_from({"HF_HOME"}, caches / "huggingface");
  std::string endpoint = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return {
      .endpoint = endpoint,
      .cache = model.cache.empty()
                   ? path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub")
                   : expand_home(model.cache.string()),
      .token = std::string(trim(model.token.empty() ? implicit_token(home) : model.token)),
      .offline = environment_switch("HF_HUB_OFFLINE") || environment_switch("TRANSFORMERS_OFFLINE"),
      .query_timeout = timeout_from("HF_HUB_ETAG_TIMEOUT"),
      .download_timeout = timeout_from("HF_HUB_DOWNLOAD_TIMEOUT"),
  };
}

}  // namespace quire::hub
