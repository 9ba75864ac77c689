#include "launcher/job/secrets.h"

#include <memory>
#include <string>
#include <utility>

#include "cluster/user_token.h"
#include "openssl/pem.h"
#include "openssl/rand.h"
#include "openssl/x509v3.h"

namespace shardline {
namespace {

constexpr const char* kName = "shardline-job";
// It begins a day early, for machines whose clocks are behind.
constexpr int kFirstDay = -1;
constexpr int kLastDay = 3650;

template <auto kFree, typename T>
auto Own(T* pointer) {
  return std::unique_ptr<T, decltype(kFree)>(pointer, kFree);
}

// `write` returns OpenSSL's 1 for success. The result is empty otherwise.
template <typename Write>
std::string Pem(Write write) {
  const auto text = Own<BIO_free>(BIO_new(BIO_s_mem()));
  if (text == nullptr || write(text.get()) != 1) return "";
  char* data = nullptr;
  const size_t size = BIO_get_mem_data(text.get(), &data);
  return {data, size};
}

bool Extend(X509* certificate, int kind, const std::string& value) {
  const auto extension =
      Own<X509_EXTENSION_free>(X509V3_EXT_conf_nid(nullptr, nullptr, kind, value.c_str()));
  return extension != nullptr && X509_add_ext(certificate, extension.get(), -1) == 1;
}

bool SelfSign(X509* certificate, EVP_PKEY* key) {
  X509_NAME* name = X509_get_subject_name(certificate);
  return X509_set_version(certificate, X509_VERSION_3) == 1 &&
         ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) == 1 &&
         X509_time_adj_ex(X509_getm_notBefore(certificate), kFirstDay, 0, nullptr) != nullptr &&
         X509_time_adj_ex(X509_getm_notAfter(certificate), kLastDay, 0, nullptr) != nullptr &&
         X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                    reinterpret_cast<const unsigned char*>(kName), -1, -1,
                                    0) == 1 &&
         X509_set_issuer_name(certificate, name) == 1 && X509_set_pubkey(certificate, key) == 1 &&
         Extend(certificate, NID_basic_constraints, "critical,CA:TRUE") &&
         Extend(certificate, NID_subject_alt_name, absl::StrCat("DNS:", kName)) &&
         X509_sign(certificate, key, EVP_sha256()) > 0;
}

absl::Status AddCertificate(Credentials& credentials) {
  const auto key = Own<EVP_PKEY_free>(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const auto certificate = Own<X509_free>(X509_new());
  if (key != nullptr && certificate != nullptr && SelfSign(certificate.get(), key.get())) {
    credentials.certificate =
        Pem([&](BIO* out) { return PEM_write_bio_X509(out, certificate.get()); });
    credentials.key = Pem([&](BIO* out) {
      return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
    });
  }
  if (credentials.certificate.empty() || credentials.key.empty()) {
    return Failure("OpenSSL could not make a certificate");
  }
  credentials.authority = credentials.certificate;
  credentials.server_name = kName;
  return absl::OkStatus();
}

}  // namespace

absl::Status AddSecrets(bool tls, Credentials& credentials) {
  if (credentials.token.empty()) {
    ASSIGN_OR_RETURN(credentials.token, DrawToken());
  }
  return tls && credentials.certificate.empty() ? AddCertificate(credentials) : absl::OkStatus();
}

}  // namespace shardline
