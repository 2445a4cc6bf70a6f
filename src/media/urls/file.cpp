#include "base/file.h"

#include <climits>
#include <filesystem>
#include <span>
#include <string>

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/strings.h"
#include "media/descriptor.h"
#include "media/faults.h"
#include "media/urls/schemes.h"
#include "media/urls/syntax.h"

namespace quire::media {
namespace {

namespace fs = std::filesystem;

fs::path path_of(std::string_view rest) {
  rest = rest.substr(0, rest.find_first_of("?#"));
  if (rest.starts_with("//")) {
    const std::string_view host = rest.substr(2, rest.find('/', 2) - 2);
    if (!host.empty() && lower_case(host) != "localhost")
      throw Error("a file URL must name no host, as in file:///folder/name");
    rest.remove_prefix(2 + host.size());
  }
  if (rest.size() > 3 * PATH_MAX) throw Error("the path is too long");
  const std::string path = percent_decode(rest, rest.size());
  if (!path.starts_with('/') || path.find('\0') != std::string::npos)
    throw Error("a file URL must have an absolute path, as in file:///folder/name");
  return fs::path(path).lexically_normal();
}

bool is_under(const fs::path& path, const fs::path& folder) {
  return path.native().starts_with((folder / "").native());
}

}  // namespace

std::string fetch_file(std::string_view rest, const FetchPolicy& policy) {
  if (policy.local_root.empty())
    throw Error("file URLs are refused unless the server has --allowed-local-media-path");
  const fs::path path = path_of(rest);
  // One message for all, so that it tells nothing of what is outside.
  const auto refusal = [&] {
    return Error("{} is not a readable file under --allowed-local-media-path",
                 excerpt(path.native()));
  };
  std::error_code fault;
  const fs::path root = fs::canonical(policy.local_root, fault);
  if (fault) throw Error("the folder of --allowed-local-media-path cannot be found");
  if (!is_under(path, root) && !is_under(path, fs::absolute(policy.local_root).lexically_normal()))
    throw refusal();

  // O_PATH holds on to the file without opening it, so a FIFO or a device notices nothing. Its
  // place is checked, and it is read, through that hold: a link that changes now has no effect.
  const Descriptor hold(open(path.c_str(), O_PATH | O_CLOEXEC));
  const fs::path held = fmt::format("/proc/self/fd/{}", hold.number());
  struct stat status{};
  if (!hold || !is_under(fs::read_symlink(held, fault), root) ||
      fstat(hold.number(), &status) != 0 || !S_ISREG(status.st_mode)) {
    throw refusal();
  }
  if (static_cast<size_t>(status.st_size) > policy.max_bytes) throw too_large(policy.max_bytes);
  std::string bytes(status.st_size, '\0');
  try {
    File(held).read(0, std::as_writable_bytes(std::span(bytes)));
  } catch (const Error&) {
    throw refusal();
  }
  return bytes;
}

}  // namespace quire::media
