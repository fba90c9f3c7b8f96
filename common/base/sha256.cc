#include "common/base/sha256.h"

#include <openssl/evp.h>

#include <bit>

#include "absl/strings/escaping.h"
#include "common/base/status.h"

namespace reprise {
namespace {

static_assert(std::endian::native == std::endian::little, "keys and files are little-endian");

void StartSha256(EVP_MD_CTX* context) {
  // Fetched once: EVP_sha256() would look the provider up, under a lock, for every digest.
  static const EVP_MD* const kAlgorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  REPRISE_CHECK(EVP_DigestInit_ex2(context, kAlgorithm, nullptr) == 1);
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) { StartSha256(context_.get()); }

Sha256& Sha256::Add(std::span<const std::byte> bytes) {
  REPRISE_CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
  return *this;
}

Sha256& Sha256::AddInteger(uint64_t value) { return Add(std::as_bytes(std::span(&value, 1))); }

Sha256Digest Sha256::Finish() {
  Sha256Digest digest;
  REPRISE_CHECK(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1);
  StartSha256(context_.get());
  return digest;
}

std::string ToHex(std::span<const uint8_t> bytes) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace reprise
