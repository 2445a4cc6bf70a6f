#pragma once

#include <string>

namespace quire::server::http {

// The files are in PEM format.
struct TlsOptions {
  enum class ClientCertificate { unasked, optional, required };

  std::string certificate;  // With its chain. Empty turns TLS off.
  std::string key;          // Empty if it is in the certificate's file.
  std::string authorities;  // Those that may sign a client's certificate.
  ClientCertificate client_certificate = ClientCertificate::unasked;
  std::string ciphers;  // For TLS 1.2, in OpenSSL's notation. Empty takes its default.
};

}  // namespace quire::server::http
