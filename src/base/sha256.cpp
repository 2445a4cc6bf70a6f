#include "base/sha256.h"

#include <openssl/evp.h>

#include "base/error.h"

namespace quire {
namespace {

void start(EVP_MD_CTX* context) {
  // Fetched once: EVP_sha256() would look the algorithm up again for every digest.
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  QUIRE_CHECK(EVP_DigestInit_ex(context, algorithm, nullptr) == 1);
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) { start(context_.get()); }

Sha256& Sha256::update(std::span<const std::byte> bytes) {
  QUIRE_CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
  return *this;
}

Digest Sha256::finish() {
  Digest digest;
  QUIRE_CHECK(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1);
  start(context_.get());
  return digest;
}

std::string to_hex(std::span<const uint8_t> bytes) {
  std::string text;
  for (const uint8_t byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace quire
