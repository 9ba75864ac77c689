#include "models/graphsage/remote_graph.h"

#include <filesystem>
#include <utility>

#include "common/log.h"
#include "worker/client/graph_client.h"

namespace shardline::graphsage {
namespace {

class RemoteGraph final : public GraphStore {
 public:
  explicit RemoteGraph(GraphClient client) : client_(std::move(client)) {}

  Shape shape() const override {
    const proto::GraphSummary& summary = client_.summary();
    return {summary.nodes(),
            summary.feature_dim(),
            summary.classes(),
            summary.multi_label(),
            {summary.split_sizes(0), summary.split_sizes(1), summary.split_sizes(2)},
            summary.fingerprint(),
            summary.encoding()};
  }

  absl::StatusOr<std::vector<int64_t>> Seeds(Split split, std::span<const int64_t> samples,
                                             float* targets, int64_t width) const override {
    ASSIGN_OR_RETURN(const GraphClient::Lists lists, client_.Labels(split, samples));
    std::vector<int64_t> seeds(samples.size());
    for (size_t i = 0; i < samples.size(); ++i) {
      seeds[i] = lists.items[lists.offsets[i]];
      for (int64_t at = lists.offsets[i] + 1; at < lists.offsets[i + 1]; ++at)
        targets[i * width + lists.items[at]] = 1;
    }
    return seeds;
  }

  absl::StatusOr<Subgraph> Sample(std::span<const int64_t> seeds, std::span<const int> fanouts,
                                  uint64_t key) const override {
    return client_.Sample(seeds, fanouts, key);
  }

  absl::Status CopyFeatures(std::span<const int64_t> nodes, float* rows) const override {
    return client_.Features(nodes, rows);
  }

  absl::StatusOr<std::vector<uint64_t>> Keys(std::span<const int64_t> nodes) const override {
    return client_.Keys(nodes);
  }

  absl::StatusOr<std::vector<std::string>> Names(std::span<const int64_t> nodes) const override {
    return client_.Names(nodes);
  }

 private:
  const GraphClient client_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GraphStore>> OpenRemoteGraph(Client& client, const std::string& path,
                                                            const GraphSource& source,
                                                            uint64_t seed) {
  ASSIGN_OR_RETURN(GraphClient graph, GraphClient::Open(client, path, source, seed));
  if (!graph.summary().reading().empty()) LogInfo("read ", graph.summary().reading());
  LogInfo("the pservers hold ", path == "demo" ? "a generated graph of " : "",
          graph.summary().nodes(), " nodes and ", graph.summary().edges(), " directed edges");
  return std::make_unique<RemoteGraph>(std::move(graph));
}

}  // namespace shardline::graphsage
