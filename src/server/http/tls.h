#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include <openssl/types.h>

#include "server/http/tls_options.h"

namespace quire::server::http {

// The server's certificate, and what it asks of clients.
class TlsContext {
 public:
  // Throws an Error that names the flag and the file at fault.
  explicit TlsContext(const TlsOptions& options);

  SSL_CTX* get() const { return context_.get(); }

 private:
  std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context_;
};

// TLS on a socket that does not block. A call that must wait is made again, with the same
// arguments, once the socket is ready. Each throws an Error if the connection is over.
class TlsSession {
 public:
  static constexpr size_t kRecordBytes = size_t{16} << 10;

  struct Progress {
    enum class Need { nothing, input, room };

    Need need = Need::nothing;
    size_t bytes = 0;
  };

  TlsSession(const TlsContext& context, int socket);

  Progress shake_hands();
  Progress read(std::span<char> room);
  Progress write(std::string_view bytes);
  Progress say_goodbye();

  // Whether the client has ended its side. It may do so and keep the socket open.
  bool client_has_left();

 private:
  Progress outcome(int result) const;

  std::unique_ptr<SSL, void (*)(SSL*)> session_;
};

}  // namespace quire::server::http
