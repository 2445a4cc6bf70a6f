#include "server/http/socket_file.h"

#include <cerrno>
#include <cstring>
#include <utility>

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/error.h"

namespace quire::server::http {
namespace {

const sockaddr* generic(const sockaddr_un& address) {
  return reinterpret_cast<const sockaddr*>(&address);
}

// A stream would be refused by a server that is still loading, too. A datagram socket is refused
// only if nobody holds the file, and is otherwise told that it is of the wrong type.
bool is_stale(const sockaddr_un& address) {
  struct stat status{};
  if (lstat(address.sun_path, &status) != 0 || !S_ISSOCK(status.st_mode)) return false;
  const Descriptor probe(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return connect(probe.get(), generic(address), sizeof address) != 0 && errno == ECONNREFUSED;
}

ino_t inode_of(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace

SocketFile::SocketFile(const Descriptor& socket, std::string path) : path_(std::move(path)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path_.size() >= sizeof address.sun_path) {
    throw Error("cannot listen on {}: a socket's path has at most {} bytes", path_,
                sizeof address.sun_path - 1);
  }
  path_.copy(address.sun_path, path_.size());
  if (is_stale(address)) unlink(path_.c_str());
  if (bind(socket.get(), generic(address), sizeof address) != 0) {
    throw Error("cannot listen on {}: {}", path_, std::strerror(errno));
  }
  inode_ = inode_of(path_);
}

void SocketFile::remove() const {
  if (inode_of(path_) == inode_) unlink(path_.c_str());
}

}  // namespace quire::server::http
