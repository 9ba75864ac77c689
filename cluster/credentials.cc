#include "cluster/credentials.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "cluster/user_token.h"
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

absl::StatusOr<std::string> ParseToken(std::string_view source, std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.empty() || text.size() > kMaxTokenBytes ||
      !std::ranges::all_of(text, absl::ascii_isgraph)) {
    return BadInput(source, ": a token is 1 to ", kMaxTokenBytes,
                    " printable ASCII characters with no spaces");
  }
  return std::string(text);
}

// Empty if none is given.
absl::StatusOr<std::string> ReadToken(const Variables& variables) {
  const Variable token = variables.Peek({kToken});
  const Variable file = variables.Peek({kTokenFile});
  if (!file.set()) return token.set() ? ParseToken(token.name, token.value) : "";
  if (token.set()) return BadInput("set only one of ", kToken, " and ", kTokenFile);
  ASSIGN_OR_RETURN(const std::string text, ReadNamedFile(file));
  return ParseToken(file.name, text);
}

absl::StatusOr<Credentials> WithToken(Credentials credentials) {
  if (!credentials.token.empty() || credentials.open) return credentials;
  const std::filesystem::path& path = credentials.user_token_file;
  if (const absl::Status prepared = PrepareUserTokenFile(path); !prepared.ok()) {
    return BadInput("the job needs a token, and ", prepared.message(), "; or set ", kToken,
                    " to the same secret in all of its processes");
  }
  ASSIGN_OR_RETURN(const Text text, ReadText(path));
  ASSIGN_OR_RETURN(credentials.token, ParseToken(path.string(), text.view));
  return credentials;
}

}  // namespace

absl::StatusOr<Credentials> Credentials::FromEnvironment(const Environment& environment) {
  const Variables variables(environment);
  Credentials read{.server_name = std::string(variables.Peek({kServerName}).value)};
  ASSIGN_OR_RETURN(read.token, ReadToken(variables));
  if (read.token.empty()) read.user_token_file = UserTokenFile(environment);
  ASSIGN_OR_RETURN(read.open, variables.Peek({"SHARDLINE_OPEN"}).Or("0").Switch());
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

absl::StatusOr<Credentials> Credentials::ForServing() const {
  if (authority.empty() || !certificate.empty()) return WithToken(*this);
  return BadInput(kAuthority, " asks for TLS, and to serve with it needs ", kCertificate, " and ",
                  kKey);
}

std::string Credentials::TokenAdvice() const {
  std::string same = absl::StrCat("give every process the same ", kToken);
  if (user_token_file.empty() || open) return same;
  return absl::StrCat("copy ", user_token_file.string(),
                      " from its host to this one, with mode 600, or ", same);
}

absl::StatusOr<Credentials> Credentials::ForCalling() const {
  if (certificate.empty() || !authority.empty()) return WithToken(*this);
  return BadInput(kCertificate, " asks for TLS, and to check a pserver's certificate needs ",
                  kAuthority);
}

}  // namespace shardline
