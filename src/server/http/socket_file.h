#pragma once

#include <string>

#include <sys/types.h>

#include "server/http/descriptor.h"

namespace quire::server::http {

// The name of a Unix socket in the file system.
class SocketFile {
 public:
  // Binds `socket`, in place of a file that a dead server has left. Throws an Error.
  SocketFile(const Descriptor& socket, std::string path);

  const std::string& path() const { return path_; }

  // Does nothing if the path has come to name another file.
  void remove() const;

 private:
  std::string path_;
  ino_t inode_ = 0;
};

}  // namespace quire::server::http
