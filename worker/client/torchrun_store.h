// Finding trainer 0 through the store that torchrun's agent or the program's own group serves.
#pragma once

#include <chrono>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "cluster/cluster.h"

namespace shardline {

// A client of one of c10d's stores, which a front supplies. Its functions may throw.
class KeyStore {
 public:
  virtual ~KeyStore() = default;

  virtual void Set(const std::string& key, const std::string& value) = 0;
  // Empty if there is none yet.
  virtual std::string Peek(const std::string& key) = 0;
};

using StoreOpener = std::unique_ptr<KeyStore>(const std::string& host, int port,
                                              std::chrono::milliseconds timeout);
// Its address is null in a program that was not linked with the LibTorch front.
[[gnu::weak]] StoreOpener OpenC10dStore;

// Returns trainer 0's `port` to every trainer, by way of the store at `cluster.rendezvous`.
absl::StatusOr<int> SharePortThroughStore(StoreOpener* open, const Cluster& cluster, int port,
                                          const std::stop_token& interrupt);

}  // namespace shardline
