#include "cli/run_identity.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <memory>

#include "common/base/file.h"

namespace reprise::cli {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// It is its own authority, and no change of the clock can make it invalid.
bool FillCertificate(X509* certificate, EVP_PKEY* key) {
  const Owned<X509_EXTENSION> address(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, "IP:127.0.0.1"),
      X509_EXTENSION_free);
  X509_NAME* const name = X509_get_subject_name(certificate);
  return address != nullptr && X509_set_version(certificate, X509_VERSION_3) == 1 &&
         ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) == 1 &&
         ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z") == 1 &&
         ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z") == 1 &&
         X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                    reinterpret_cast<const unsigned char*>("reprise serve"), -1, -1,
                                    0) == 1 &&
         X509_set_issuer_name(certificate, name) == 1 && X509_set_pubkey(certificate, key) == 1 &&
         X509_add_ext(certificate, address.get(), -1) == 1 &&
         X509_sign(certificate, key, EVP_sha256()) > 0;
}

// Children inherit it.
StatusOr<UniqueFd> MakeMemoryFile(const char* name) {
  UniqueFd file(memfd_create(name, 0));
  if (!file || fchmod(file.get(), S_IRUSR) != 0) return FileError("make in memory", name);
  return file;
}

Owned<BIO> WriterOf(const UniqueFd& file) {
  return {BIO_new_fd(file.get(), BIO_NOCLOSE), BIO_free_all};
}

}  // namespace

StatusOr<RunIdentity> RunIdentity::Make() {
  RunIdentity identity;
  ASSIGN_OR_RETURN(identity.certificate_, MakeMemoryFile("reprise-certificate"));
  ASSIGN_OR_RETURN(identity.key_, MakeMemoryFile("reprise-key"));
  const Owned<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  const Owned<X509> certificate(X509_new(), X509_free);
  if (key != nullptr && certificate != nullptr && FillCertificate(certificate.get(), key.get()) &&
      PEM_write_bio_X509(WriterOf(identity.certificate_).get(), certificate.get()) == 1 &&
      PEM_write_bio_PrivateKey(WriterOf(identity.key_).get(), key.get(), nullptr, nullptr, 0,
                               nullptr, nullptr) == 1) {
    return identity;
  }
  return Internal("cannot make a certificate for the workers: {}",
                  ERR_error_string(ERR_get_error(), nullptr));
}

std::vector<std::string> RunIdentity::Arguments() const {
  return {fmt::format("--worker-tls-cert=/proc/self/fd/{}", certificate_.get()),
          fmt::format("--worker-tls-ca=/proc/self/fd/{}", certificate_.get()),
          fmt::format("--worker-tls-key=/proc/self/fd/{}", key_.get())};
}

}  // namespace reprise::cli
