#include "server/http/tls.h"

#include <cstring>
#include <string>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/error.h"

namespace quire::server::http {
namespace {

using ClientCertificate = TlsOptions::ClientCertificate;

// OpenSSL's first fault is the cause, and those that follow are its callers'.
std::string take_fault() {
  const unsigned long fault = ERR_peek_error();
  ERR_clear_error();
  if (fault == 0) return "the connection has ended";
  const char* reason = ERR_SYSTEM_ERROR(fault) ? std::strerror(ERR_GET_REASON(fault))
                                               : ERR_reason_error_string(fault);
  return reason != nullptr ? reason : "unknown fault";
}

void require(int result, std::string_view flag, const std::string& value, std::string_view wanted) {
  if (result != 1) throw Error("{} {} is not {}: {}", flag, value, wanted, take_fault());
}

void load_identity(SSL_CTX* context, const TlsOptions& options) {
  if (options.certificate.empty()) throw Error("the --ssl flags need --ssl-certfile");
  require(SSL_CTX_use_certificate_chain_file(context, options.certificate.c_str()),
          "--ssl-certfile", options.certificate, "a readable PEM certificate");
  // Otherwise OpenSSL asks for a password on the terminal, and the server never starts.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  const bool apart = !options.key.empty();
  const std::string& key = apart ? options.key : options.certificate;
  const bool loaded = SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) == 1;
  require(loaded ? SSL_CTX_check_private_key(context) : 0,
          apart ? "--ssl-keyfile" : "with no --ssl-keyfile, --ssl-certfile", key,
          "a PEM file with the certificate's key, unencrypted");
}

void set_client_policy(SSL_CTX* context, const TlsOptions& options) {
  if (!options.authorities.empty()) {
    require(SSL_CTX_load_verify_file(context, options.authorities.c_str()), "--ssl-ca-certs",
            options.authorities, "a readable list of PEM certificates");
  }
  if (options.client_certificate == ClientCertificate::unasked) return;
  if (options.authorities.empty()) throw Error("--ssl-cert-reqs needs --ssl-ca-certs");
  const bool required = options.client_certificate == ClientCertificate::required;
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | (required ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0),
                     nullptr);
  // Without a name for its sessions, a server that verifies clients fails those that resume one.
  constexpr unsigned char kName[] = "quire";
  SSL_CTX_set_session_id_context(context, kName, sizeof kName);
}

}  // namespace

TlsContext::TlsContext(const TlsOptions& options)
    : context_(SSL_CTX_new(TLS_server_method()), SSL_CTX_free) {
  if (!context_) throw Error("cannot start OpenSSL: {}", take_fault());
  SSL_CTX_set_min_proto_version(get(), TLS1_2_VERSION);
  SSL_CTX_set_options(get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE);
  SSL_CTX_set_mode(get(), SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_clear_mode(get(), SSL_MODE_AUTO_RETRY);  // Or endless control records hold the thread.
  load_identity(get(), options);
  set_client_policy(get(), options);
  if (!options.ciphers.empty()) {
    require(SSL_CTX_set_cipher_list(get(), options.ciphers.c_str()), "--ssl-ciphers",
            options.ciphers, "a list of known ciphers");
  }
}

TlsSession::TlsSession(const TlsContext& context, int socket)
    : session_(SSL_new(context.get()), SSL_free) {
  if (!session_ || SSL_set_fd(session_.get(), socket) != 1) throw Error("{}", take_fault());
}

TlsSession::Progress TlsSession::shake_hands() { return outcome(SSL_accept(session_.get())); }

TlsSession::Progress TlsSession::read(std::span<char> room) {
  return outcome(SSL_read(session_.get(), room.data(), static_cast<int>(room.size())));
}

TlsSession::Progress TlsSession::write(std::string_view bytes) {
  return outcome(SSL_write(session_.get(), bytes.data(), static_cast<int>(bytes.size())));
}

TlsSession::Progress TlsSession::say_goodbye() {
  const int result = SSL_shutdown(session_.get());
  return result >= 0 ? Progress() : outcome(result);
}

bool TlsSession::client_has_left() {
  char byte = 0;
  try {
    outcome(SSL_peek(session_.get(), &byte, 1));
    return false;
  } catch (const Error&) {
    return true;
  }
}

TlsSession::Progress TlsSession::outcome(int result) const {
  switch (SSL_get_error(session_.get(), result)) {
    case SSL_ERROR_NONE:
      return {.bytes = static_cast<size_t>(result)};
    case SSL_ERROR_WANT_READ:
      return {.need = Progress::Need::input};
    case SSL_ERROR_WANT_WRITE:
      return {.need = Progress::Need::room};
    default:
      throw Error("{}", take_fault());
  }
}

}  // namespace quire::server::http
