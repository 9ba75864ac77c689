#include "worker/client/graph_client.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "common/file.h"
#include "common/status.h"
#include "rpc/graph_part.h"
#include "worker/client/session.h"

namespace shardline {
namespace {

// Well within what a channel takes in one message.
constexpr int64_t kAnswerBytes = 2 << 20;

absl::Status Expect(bool fits) {
  return fits ? absl::OkStatus() : Failure("a pserver's answer does not fit a query of the graph");
}

// A pserver may have been started in another folder.
std::string Absolute(const std::string& path) {
  return path.empty() ? path : RealPath(path).string();
}

proto::GraphSpec SpecOf(const std::string& path, const GraphSource& source, uint64_t seed) {
  proto::GraphSpec spec;
  spec.set_path(path == "demo" ? path : Absolute(path));
  spec.set_edges(Absolute(source.edges));
  spec.set_labels(Absolute(source.labels));
  spec.set_features(Absolute(source.features));
  spec.set_id_column(source.id_column);
  spec.set_label_column(source.label_column);
  spec.set_edge_columns(source.edge_columns);
  spec.set_feature_columns(source.feature_columns);
  spec.set_layout(source.layout);
  spec.set_use_features(source.view.use_features);
  spec.set_symmetry(source.view.symmetry);
  spec.set_normalize(source.view.normalize);
  spec.set_seed(seed);
  if (source.view.encoding) spec.set_encoding(source.view.encoding->ToJson());
  spec.set_may_encode_afresh(source.view.may_encode_afresh);
  spec.set_to_predict(source.view.to_predict);
  return spec;
}

}  // namespace

absl::StatusOr<GraphClient> GraphClient::Open(Client& client, const std::string& path,
                                              const GraphSource& source, uint64_t seed) {
  GraphClient graph;
  graph.session_ = &client.session();
  auto request = graph.session_->NewRequest<proto::OpenGraphRequest>();
  *request.mutable_spec() = SpecOf(path, source, seed);
  std::vector<proto::GraphSummary> parts(graph.session_->shards());
  RETURN_IF_ERROR(graph.session_->ForEachShard([&](Shard& shard, int index) -> absl::Status {
    ASSIGN_OR_RETURN(parts[index], shard.graph().OpenGraph(request));
    return absl::OkStatus();
  }));
  proto::GraphSummary& whole = graph.summary_ = parts[0];
  for (size_t index = 1; index < parts.size(); ++index) {
    const proto::GraphSummary& part = parts[index];
    if (part.nodes() != whole.nodes() || part.feature_dim() != whole.feature_dim() ||
        part.classes() != whole.classes() ||
        !std::ranges::equal(part.split_sizes(), whole.split_sizes())) {
      return BadInput("pservers 0 and ", index, " found different graphs under the same path");
    }
    whole.set_edges(whole.edges() + part.edges());
    whole.set_fingerprint(whole.fingerprint() + part.fingerprint());
    whole.set_max_degree(std::max(whole.max_degree(), part.max_degree()));
  }
  return graph;
}

absl::Status GraphClient::Ask(const proto::GraphQuery& query, std::span<const int64_t> nodes,
                              int64_t bytes_per_node, Receiver receive) const {
  std::vector<std::vector<size_t>> positions(session_->shards());
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i] < 0 || nodes[i] >= summary_.nodes())
      return BadInput("there is no node ", nodes[i]);
    positions[GraphPart::Of(nodes[i], session_->shards())].push_back(i);
  }
  const size_t most = std::max<int64_t>(1, kAnswerBytes / bytes_per_node);
  return session_->ForEachShard([&](Shard& shard, int index) -> absl::Status {
    for (std::span<const size_t> rest = positions[index]; !rest.empty();) {
      const std::span<const size_t> asked = rest.first(std::min(most, rest.size()));
      rest = rest.subspan(asked.size());
      auto request = session_->NewRequest<proto::QueryGraphRequest>();
      *request.mutable_query() = query;
      for (size_t position : asked) request.mutable_query()->add_nodes(nodes[position]);
      ASSIGN_OR_RETURN(proto::GraphAnswer answer, shard.graph().QueryGraph(request));
      RETURN_IF_ERROR(receive(asked, answer));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<GraphClient::Lists> GraphClient::AskForLists(const proto::GraphQuery& query,
                                                            std::span<const int64_t> nodes,
                                                            int64_t longest) const {
  Mutex mutex;
  std::deque<proto::GraphAnswer> answers;
  // These point into `answers`.
  std::vector<std::span<const int32_t>> found(nodes.size());
  const auto receive = [&](std::span<const size_t> positions, proto::GraphAnswer& received) {
    MutexLock lock(mutex);
    const proto::GraphAnswer& answer = answers.emplace_back(std::move(received));
    RETURN_IF_ERROR(Expect(answer.lengths_size() == std::ssize(positions)));
    std::span<const int32_t> rest(answer.items().data(), answer.items_size());
    for (int i = 0; i < answer.lengths_size(); ++i) {
      const size_t length = answer.lengths(i);
      RETURN_IF_ERROR(Expect(length <= rest.size()));
      found[positions[i]] = rest.first(length);
      rest = rest.subspan(length);
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Ask(query, nodes, (1 + longest) * sizeof(int32_t), receive));
  Lists lists{.offsets = {0}};
  for (std::span<const int32_t> list : found) {
    lists.items.insert(lists.items.end(), list.begin(), list.end());
    lists.offsets.push_back(std::ssize(lists.items));
  }
  return lists;
}

absl::StatusOr<GraphClient::Lists> GraphClient::Labels(Split split,
                                                       std::span<const int64_t> samples) const {
  proto::GraphQuery query;
  query.mutable_labels()->set_split(static_cast<int>(split));
  return AskForLists(query, samples, 1 + (summary_.multi_label() ? summary_.classes() : 1));
}

// It relabels with a hash map, as an array would grow with the graph.
absl::StatusOr<Subgraph> GraphClient::Sample(std::span<const int64_t> seeds,
                                             std::span<const int> fanouts, uint64_t key) const {
  RETURN_IF_ERROR(ValidateFanouts(fanouts));
  Subgraph subgraph{.within_hops = {std::ssize(seeds)}, .offsets = {0}};
  absl::flat_hash_map<int64_t, int64_t> numbers;
  const auto relabel = [&](int64_t node) {
    const auto [entry, is_new] = numbers.try_emplace(node, std::ssize(subgraph.nodes));
    if (is_new) subgraph.nodes.push_back(node);
    return entry->second;
  };
  for (int64_t seed : seeds) {
    if (seed < 0 || seed >= summary_.nodes() || numbers.contains(seed))
      return BadSeed(seed, summary_.nodes());
    relabel(seed);
  }
  proto::GraphQuery query;
  query.mutable_neighbors()->set_key(key);
  for (int fanout : fanouts) {
    query.mutable_neighbors()->set_fanout(fanout);
    const auto frontier = std::span(subgraph.nodes).subspan(subgraph.offsets.size() - 1);
    ASSIGN_OR_RETURN(
        const Lists found,
        AskForLists(query, frontier, std::min<int64_t>(fanout, summary_.max_degree())));
    const int64_t first = std::ssize(subgraph.sources);
    for (int64_t end : std::span(found.offsets).subspan(1)) subgraph.offsets.push_back(first + end);
    for (int32_t node : found.items) subgraph.sources.push_back(relabel(node));
    subgraph.within_hops.push_back(std::ssize(subgraph.nodes));
  }
  return subgraph;
}

absl::Status GraphClient::Features(std::span<const int64_t> nodes, float* rows) const {
  const int64_t dim = summary_.feature_dim();
  if (dim == 0) return absl::OkStatus();
  proto::GraphQuery query;
  query.mutable_features();
  return Ask(query, nodes, dim * sizeof(float),
             [&](std::span<const size_t> positions, proto::GraphAnswer& answer) {
               RETURN_IF_ERROR(Expect(answer.features_size() == std::ssize(positions) * dim));
               for (size_t i = 0; i < positions.size(); ++i) {
                 std::copy_n(answer.features().data() + i * dim, dim, rows + positions[i] * dim);
               }
               return absl::OkStatus();
             });
}

absl::StatusOr<std::vector<uint64_t>> GraphClient::Keys(std::span<const int64_t> nodes) const {
  proto::GraphQuery query;
  query.mutable_keys();
  std::vector<uint64_t> keys(nodes.size());
  const auto receive = [&](std::span<const size_t> positions, proto::GraphAnswer& answer) {
    RETURN_IF_ERROR(Expect(answer.keys_size() == std::ssize(positions)));
    for (int i = 0; i < answer.keys_size(); ++i) keys[positions[i]] = answer.keys(i);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Ask(query, nodes, sizeof(uint64_t), receive));
  return keys;
}

absl::StatusOr<std::vector<std::string>> GraphClient::Names(std::span<const int64_t> nodes) const {
  constexpr int64_t kLongName = 1024;
  proto::GraphQuery query;
  query.mutable_names();
  std::vector<std::string> names(nodes.size());
  const auto receive = [&](std::span<const size_t> positions, proto::GraphAnswer& answer) {
    RETURN_IF_ERROR(Expect(answer.names_size() == std::ssize(positions)));
    for (int i = 0; i < answer.names_size(); ++i) names[positions[i]] = answer.names(i);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Ask(query, nodes, kLongName, receive));
  return names;
}

}  // namespace shardline
