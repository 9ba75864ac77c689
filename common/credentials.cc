#include "common/credentials.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/text_file.h"

namespace shardline {
namespace {

constexpr std::string_view kToken = "SHARDLINE_TOKEN";
constexpr std::string_view kTokenFile = "SHARDLINE_TOKEN_FILE";
constexpr std::string_view kAuthority = "SHARDLINE_TLS_CA";
constexpr std::string_view kCertificate = "SHARDLINE_TLS_CERT";
constexpr std::string_view kKey = "SHARDLINE_TLS_KEY";
constexpr std::string_view kServerName = "SHARDLINE_TLS_NAME";
constexpr std::array kAll = {kToken, kTokenFile, kAuthority, kCertificate, kKey, kServerName};

constexpr std::string_view kPemStart = "-----BEGIN ";
// Well within gRPC's limit on metadata.
constexpr size_t kMaxTokenBytes = 4096;

// The value is left out of errors, as it may be a secret that was put in the wrong place.
absl::StatusOr<std::string> ReadNamedFile(const Variable& variable) {
  const absl::StatusOr<Text> text = ReadText(variable.value);
  if (text.ok()) return std::string(text->view);
  const std::string_view message = text.status().message();
  return BadInput("cannot read the file that ", variable.name, " names",
                  message.substr(message.rfind(": ")));
}

absl::StatusOr<std::string> ReadPem(const Variable& variable, std::string_view label) {
  if (!variable.set()) return "";
  std::string text(variable.value);
  if (!absl::StrContains(text, kPemStart)) {
    ASSIGN_OR_RETURN(text, ReadNamedFile(variable));
  }
  if (!absl::StrContains(text, absl::StrCat(label, "-----"))) {
    return BadInput(variable.name, " has no ", absl::AsciiStrToLower(label), " in PEM form");
  }
  if (absl::StrContains(text, "ENCRYPTED PRIVATE") || absl::StrContains(text, "4,ENCRYPTED")) {
    return BadInput(variable.name, " needs a passphrase; `openssl pkey` writes it without one");
  }
  return text;
}

absl::StatusOr<std::string> ReadToken(const Variables& variables) {
  Variable source = variables.Peek({kToken});
  std::string text(source.value);
  if (const Variable file = variables.Peek({kTokenFile}); file.set()) {
    if (source.set()) return BadInput("set only one of ", kToken, " and ", kTokenFile);
    source = file;
    ASSIGN_OR_RETURN(text, ReadNamedFile(file));
  }
  absl::StripAsciiWhitespace(&text);
  if (source.set() && (text.empty() || text.size() > kMaxTokenBytes ||
                       !std::ranges::all_of(text, absl::ascii_isgraph))) {
    return BadInput(source.name, ": a token is 1 to ", kMaxTokenBytes,
                    " printable ASCII characters with no spaces");
  }
  return text;
}

}  // namespace

absl::StatusOr<Credentials> Credentials::FromEnvironment(const Environment& environment) {
  const Variables variables(environment);
  Credentials read{.server_name = std::string(variables.Peek({kServerName}).value)};
  ASSIGN_OR_RETURN(read.token, ReadToken(variables));
  ASSIGN_OR_RETURN(read.authority, ReadPem(variables.Peek({kAuthority}), "CERTIFICATE"));
  ASSIGN_OR_RETURN(read.certificate, ReadPem(variables.Peek({kCertificate}), "CERTIFICATE"));
  ASSIGN_OR_RETURN(read.key, ReadPem(variables.Peek({kKey}), "PRIVATE KEY"));
  if (read.certificate.empty() != read.key.empty()) {
    return BadInput("set both ", kCertificate, " and ", kKey, ", or neither");
  }
  return read;
}

bool Credentials::IsVariable(std::string_view name) { return std::ranges::count(kAll, name) > 0; }

void Credentials::Export(Environment& environment) const {
  std::erase_if(environment, [](const auto& entry) { return IsVariable(entry.first); });
  for (const auto& [name, value] : {std::pair{kToken, &token},
                                    {kAuthority, &authority},
                                    {kCertificate, &certificate},
                                    {kKey, &key},
                                    {kServerName, &server_name}}) {
    if (!value->empty()) environment.emplace(name, *value);
  }
}

absl::Status Credentials::CheckForServing() const {
  if (authority.empty() || !certificate.empty()) return absl::OkStatus();
  return BadInput(kAuthority, " asks for TLS, and to serve with it needs ", kCertificate, " and ",
                  kKey);
}

absl::Status Credentials::CheckForCalling() const {
  if (certificate.empty() || !authority.empty()) return absl::OkStatus();
  return BadInput(kCertificate, " asks for TLS, and to check a pserver's certificate needs ",
                  kAuthority);
}

}  // namespace shardline
