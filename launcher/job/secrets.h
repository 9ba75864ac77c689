// Fresh credentials for one job.
#pragma once

#include "absl/status/statusor.h"
#include "cluster/credentials.h"

namespace shardline {

// Gives `credentials` a token if they have none. With `tls` and no certificate, it also makes one
// that is its own authority, for every process to show and to trust.
absl::Status AddSecrets(bool tls, Credentials& credentials);

}  // namespace shardline
