#include "cluster/sockets.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <memory>
#include <utility>

#include "cluster/endpoint.h"
#include "common/descriptor.h"
#include "common/file.h"
#include "common/status.h"

namespace shardline {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<Addresses> Resolve(const std::string& host, int port, int type) {
  const addrinfo hints{.ai_socktype = type};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (error != 0) return Failure("cannot resolve ", host, ": ", gai_strerror(error));
  return Addresses(found, freeaddrinfo);
}

absl::StatusOr<std::string> EndpointText(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const int error = getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                                NI_NUMERICHOST | NI_NUMERICSERV);
  if (error != 0) return Failure("cannot write an address: ", gai_strerror(error));
  return EndpointOf(host.data(), std::stoi(port.data()));
}

absl::StatusOr<std::string> OwnEndpoint(int descriptor) {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  if (getsockname(descriptor, address, &size) == 0) return EndpointText(address, size);
  return Failure("cannot learn a socket's address: ", ErrnoText());
}

}  // namespace

absl::StatusOr<std::string> AddressOf(const std::string& host) {
  ASSIGN_OR_RETURN(const Addresses all, Resolve(host, 0, SOCK_STREAM));
  const addrinfo* chosen = all.get();
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = all.get();
  ASSIGN_OR_RETURN(const std::string endpoint, EndpointText(chosen->ai_addr, chosen->ai_addrlen));
  return HostOf(endpoint);
}

absl::StatusOr<std::string> AddressToward(const std::string& endpoint) {
  ASSIGN_OR_RETURN(const Addresses peers, Resolve(HostOf(endpoint), PortOf(endpoint), SOCK_DGRAM));
  // Gloo needs all trainers in one family, so IPv4 comes first, whatever the resolver prefers.
  for (int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* peer = peers.get(); peer != nullptr; peer = peer->ai_next) {
      if (peer->ai_family != family) continue;
      const Descriptor probe(socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
      if (connect(probe.get(), peer->ai_addr, peer->ai_addrlen) != 0) continue;
      ASSIGN_OR_RETURN(const std::string own, OwnEndpoint(probe.get()));
      return HostOf(own);
    }
  }
  return Failure("there is no route to ", endpoint);
}

std::string ListeningHostFor(const std::string& host) {
  const absl::StatusOr<std::string> address = AddressOf(host);
  const bool alias =
      address.ok() && IsLoopback(EndpointOf(*address, 1)) && !IsLoopback(EndpointOf(host, 1));
  return alias ? "0.0.0.0" : host;
}

bool IsListening(const std::string& endpoint) {
  const absl::StatusOr<Addresses> peers = Resolve(HostOf(endpoint), PortOf(endpoint), SOCK_STREAM);
  for (const addrinfo* peer = peers.ok() ? peers->get() : nullptr; peer != nullptr;
       peer = peer->ai_next) {
    const Descriptor probe(socket(peer->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const timeval patience{.tv_sec = 1};
    setsockopt(probe.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    if (connect(probe.get(), peer->ai_addr, peer->ai_addrlen) == 0) return true;
  }
  return false;
}

Descriptor BeginConnecting(const std::string& endpoint) {
  const absl::StatusOr<Addresses> peers = Resolve(HostOf(endpoint), PortOf(endpoint), SOCK_STREAM);
  if (!peers.ok()) return {};
  const addrinfo& peer = **peers;
  Descriptor probe(socket(peer.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const bool begun =
      connect(probe.get(), peer.ai_addr, peer.ai_addrlen) == 0 || errno == EINPROGRESS;
  return begun ? std::move(probe) : Descriptor();
}

bool WasRefused(const Descriptor& socket) {
  int error = 0;
  socklen_t size = sizeof(error);
  return getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 &&
         error == ECONNREFUSED;
}

absl::StatusOr<Listener> ListenOnAnyPort(const std::string& address) {
  ASSIGN_OR_RETURN(const Addresses own, Resolve(address, 0, SOCK_STREAM));
  Descriptor fd(socket(own->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (bind(fd.get(), own->ai_addr, own->ai_addrlen) != 0 || listen(fd.get(), SOMAXCONN) != 0) {
    return Failure("cannot listen on ", address, ": ", ErrnoText());
  }
  ASSIGN_OR_RETURN(const std::string endpoint, OwnEndpoint(fd.get()));
  return Listener{fd.Release(), endpoint};
}

}  // namespace shardline
