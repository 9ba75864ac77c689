// What a job's processes prove to each other. See docs/security.md.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "cluster/variables.h"

namespace shardline {

// No error or log may show `token` or `key`.
struct Credentials {
  static absl::StatusOr<Credentials> FromEnvironment(const Environment& environment);
  // Whether a variable is one of those that Export sets.
  static bool IsVariable(std::string_view name);

  // Replaces the variables of `environment` with those that give these credentials.
  void Export(Environment& environment) const;

  // These check that the settings suit a server, or a caller, and return them with the user's token
  // if they have none and are not `open`.
  absl::StatusOr<Credentials> ForServing() const;
  absl::StatusOr<Credentials> ForCalling() const;

  // What to do if a server does not take the token.
  std::string TokenAdvice() const;

  std::string token;
  // Has the user's token. Empty if `token` was given.
  std::filesystem::path user_token_file;
  // The user has asked to do without a token.
  bool open = false;
  // The rest are for TLS. The first three are PEM text. Peers must show a certificate that
  // `authority` has signed.
  std::string authority;
  std::string certificate;
  std::string key;
  // What a server's certificate must be for, if not its host.
  std::string server_name;
};

}  // namespace shardline
