#include "rpc/channel.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/limits.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/security/server_credentials.h"
#include "openssl/crypto.h"

namespace shardline {
namespace {

constexpr const char* kTokenKey = "authorization";
constexpr const char* kTokenScheme = "Bearer ";

// Longer messages would pass gRPC's limit on metadata, and be lost with their call.
constexpr size_t kMaxErrorBytes = 2000;

// How far a sender may run ahead of a caller, which has asked for what it is sent.
constexpr int kPullWindowBytes = 8 << 20;

// gRPC's threads outlive main, and one that has spoken TLS takes OpenSSL's locks as it ends, so
// OpenSSL must not free them at exit. Only its first use can say so, hence before main.
[[maybe_unused]] const int kOpenSslOutlivesMain =
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

absl::Duration Bounded(absl::Duration silence) {
  return std::clamp(silence, absl::Seconds(1), absl::Hours(1));
}

// What both ends set.
std::vector<std::pair<const char*, int>> TransportSettings(int window_bytes,
                                                           absl::Duration silence) {
  return {
      // A fixed window is what bounds the bytes that a call can have in flight. Left to probe, gRPC
      // would buffer as much as a fast network delivers, whether or not anyone reads it.
      {GRPC_ARG_HTTP2_BDP_PROBE, 0},
      {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, window_bytes},
      // With the default of 16 KB, framing costs as much as the copy.
      {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20},
      {GRPC_ARG_ENABLE_CHANNELZ, 0},
      // Neither a deadline nor a cancellation ends a call that is writing to a full socket, as it
      // is when the peer has been stopped. TCP_USER_TIMEOUT does, and gRPC sets that to the
      // keepalive timeout if there is any keepalive time.
      {GRPC_ARG_KEEPALIVE_TIME_MS, absl::ToInt64Milliseconds(absl::Hours(1))},
      {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, absl::ToInt64Milliseconds(Bounded(silence))},
  };
}

std::shared_ptr<grpc::ChannelCredentials> ForCalling(const Credentials& credentials) {
  if (credentials.authority.empty()) return grpc::InsecureChannelCredentials();
  return grpc::SslCredentials({.pem_root_certs = credentials.authority,
                               .pem_private_key = credentials.key,
                               .pem_cert_chain = credentials.certificate});
}

std::shared_ptr<grpc::ServerCredentials> ForServing(const Credentials& credentials) {
  if (credentials.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      credentials.authority.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                    : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = credentials.authority;
  options.pem_key_cert_pairs.push_back({credentials.key, credentials.certificate});
  return grpc::SslServerCredentials(options);
}

}  // namespace

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& endpoint,
                                           const Credentials& credentials, absl::Duration silence) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : TransportSettings(kPullWindowBytes, silence))
    arguments.SetInt(name, value);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // The client repeats calls itself, so gRPC need not keep what it has sent.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // Notice soon when a pserver that was not there yet appears.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  if (!credentials.server_name.empty()) arguments.SetSslTargetNameOverride(credentials.server_name);
  // The scheme keeps a host called "unix" from being taken for one.
  return grpc::CreateCustomChannel("dns:///" + endpoint, ForCalling(credentials), arguments);
}

void ListenOn(const std::string& endpoint, const Credentials& credentials, absl::Duration silence,
              int window_bytes, grpc::ServerBuilder& builder, int* port) {
  for (const auto& [name, value] : TransportSettings(window_bytes, silence))
    builder.AddChannelArgument(name, value);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddListeningPort(endpoint, ForServing(credentials), port);
}

void SendToken(const std::string& token, grpc::ClientContext& context) {
  if (!token.empty()) context.AddMetadata(kTokenKey, kTokenScheme + token);
}

absl::Status CheckToken(const std::string& token, const grpc::ServerContext& context) {
  if (token.empty()) return absl::OkStatus();
  const auto found = context.client_metadata().find(kTokenKey);
  if (found == context.client_metadata().end()) {
    return absl::UnauthenticatedError("it needs the job's token");
  }
  const std::string expected = kTokenScheme + token;
  if (found->second.size() == expected.size() &&
      CRYPTO_memcmp(found->second.data(), expected.data(), expected.size()) == 0) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError("the token is not this job's");
}

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kMaxErrorBytes))};
}

bool IsNetworkFailure(const grpc::Status& status) {
  const grpc::StatusCode code = status.error_code();
  return code == grpc::UNAVAILABLE || code == grpc::DEADLINE_EXCEEDED || code == grpc::CANCELLED ||
         code == grpc::INTERNAL;
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace shardline
