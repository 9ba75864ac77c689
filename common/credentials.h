// What a job's processes prove to each other. See docs/security.md.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/variables.h"

namespace shardline {

// No error or log may show `token` or `key`.
struct Credentials {
  static absl::StatusOr<Credentials> FromEnvironment(const Environment& environment);
  // Whether a variable is one of those that Export sets.
  static bool IsVariable(std::string_view name);

  // Replaces the variables of `environment` with those that give these credentials.
  void Export(Environment& environment) const;

  absl::Status CheckForServing() const;
  absl::Status CheckForCalling() const;

  // Whether a server with these turns strangers away.
  bool closed() const { return !token.empty() || !authority.empty(); }

  std::string token;
  // The rest are for TLS. The first three are PEM text. Peers must show a certificate that
  // `authority` has signed.
  std::string authority;
  std::string certificate;
  std::string key;
  // What a server's certificate must be for, if not its host.
  std::string server_name;
};

}  // namespace shardline
