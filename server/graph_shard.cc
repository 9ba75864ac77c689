#include "server/graph_shard.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/limits.h"
#include "common/log.h"
#include "data/graph/reader.h"
#include "ops/neighbor_sampler/neighbor_sampler.h"

namespace shardline {
namespace {

absl::StatusOr<Graph> ReadPart(const proto::GraphSpec& spec, ShardPlace place) {
  GraphSource source{.edges = spec.edges(),
                     .labels = spec.labels(),
                     .features = spec.features(),
                     .id_column = spec.id_column(),
                     .label_column = spec.label_column(),
                     .edge_columns = spec.edge_columns(),
                     .feature_columns = spec.feature_columns(),
                     .layout = spec.layout(),
                     .view = {.use_features = spec.use_features(),
                              .symmetry = spec.symmetry(),
                              .normalize = spec.normalize(),
                              .part = {place.index, place.count},
                              .may_encode_afresh = spec.may_encode_afresh(),
                              .to_predict = spec.to_predict()}};
  if (!spec.encoding().empty()) {
    ASSIGN_OR_RETURN(source.view.encoding, GraphEncoding::FromJson(spec.encoding()));
  }
  return ReadGraph(spec.path(), source, spec.seed());
}

proto::GraphSummary Summarize(const Graph& graph) {
  proto::GraphSummary summary;
  summary.set_nodes(graph.nodes());
  summary.set_feature_dim(graph.features.dim);
  summary.set_classes(graph.classes);
  summary.set_multi_label(graph.multi_label);
  summary.set_encoding(graph.encoding.ToJson());
  summary.set_fingerprint(graph.fingerprint);
  summary.set_reading(DescribeNotes(graph.reading));
  for (const auto& split : graph.splits) summary.add_split_sizes(std::ssize(split));
  summary.set_edges(std::ssize(graph.neighbors.values));
  for (int64_t row = 0; row < graph.part.RowsAmong(graph.nodes()); ++row) {
    summary.set_max_degree(
        std::max<int64_t>(summary.max_degree(), std::ssize(graph.neighbors[row])));
  }
  return summary;
}

// The most numbers that the answer about one node can have.
int64_t MostNumbers(const Graph& graph, const proto::GraphQuery& query, int32_t node) {
  if (query.has_labels()) return 2 + (graph.multi_label ? graph.classes : 1);
  if (query.has_names()) return 2 + std::ssize(graph.NameOf(node)) / 4;
  if (!query.has_neighbors()) return query.has_features() ? graph.features.dim : 2;
  const int64_t degree = std::ssize(graph.neighbors[graph.part.RowOf(node)]);
  return 1 + std::clamp<int64_t>(query.neighbors().fanout(), 0, degree);
}

absl::StatusOr<proto::GraphAnswer> ListLabels(const Graph& graph, const proto::GraphQuery& query) {
  const int split = query.labels().split();
  if (split < 0 || split >= std::ssize(graph.splits)) return BadInput("there is no split ", split);
  proto::GraphAnswer answer;
  for (int32_t position : query.nodes()) {
    if (position < 0 || position >= std::ssize(graph.splits[split])) {
      return BadInput("split ", split, " has no sample ", position);
    }
    const int32_t node = graph.splits[split][position];
    answer.add_lengths(1 + graph.labels[node].size());
    answer.add_items(node);
    answer.mutable_items()->Add(graph.labels[node].begin(), graph.labels[node].end());
  }
  return answer;
}

absl::StatusOr<proto::GraphAnswer> SampleNeighbors(const Graph& graph,
                                                   const proto::GraphQuery& query) {
  if (query.neighbors().fanout() < 0) return BadInput("a fan-out is negative");
  const std::vector<int64_t> nodes(query.nodes().begin(), query.nodes().end());
  std::vector<int64_t> rows(nodes.size());
  std::ranges::transform(nodes, rows.begin(), [&](int64_t node) { return graph.part.RowOf(node); });
  std::vector<int64_t> offsets = {0};
  std::vector<int64_t> sources;
  SampleInEdges({graph.neighbors.offsets, graph.neighbors.values}, rows, nodes,
                query.neighbors().fanout(), query.neighbors().key(), offsets, sources);
  proto::GraphAnswer answer;
  for (size_t i = 0; i < nodes.size(); ++i) answer.add_lengths(offsets[i + 1] - offsets[i]);
  answer.mutable_items()->Assign(sources.begin(), sources.end());
  return answer;
}

proto::GraphAnswer ListFacts(const Graph& graph, const proto::GraphQuery& query) {
  const int64_t dim = query.has_features() ? graph.features.dim : 0;
  proto::GraphAnswer answer;
  answer.mutable_features()->Reserve(query.nodes_size() * dim);
  for (int32_t node : query.nodes()) {
    const auto row = graph.features.values.begin() + graph.part.RowOf(node) * dim;
    answer.mutable_features()->Add(row, row + dim);
    if (query.has_keys()) answer.add_keys(graph.keys[node]);
    if (query.has_names()) answer.add_names(graph.NameOf(node));
  }
  return answer;
}

}  // namespace

absl::StatusOr<proto::GraphSummary> GraphShard::Open(const proto::GraphSpec& spec) {
  MutexLock lock(mutex_);
  if (graph_ == nullptr) {
    ASSIGN_OR_RETURN(Graph graph, ReadPart(spec, place_));
    LogInfo(graph.Describe());
    graph_ = std::make_shared<Graph>(std::move(graph));
    spec_ = spec;
  }
  // A restarted trainer takes from its checkpoint the encoding that was derived here.
  proto::GraphSpec expected = spec_;
  if (spec.encoding() == graph_->encoding.ToJson()) {
    expected.set_encoding(spec.encoding());
    expected.set_may_encode_afresh(spec.may_encode_afresh());
  }
  if (spec.SerializeAsString() != expected.SerializeAsString()) {
    return BadInput("it holds another graph; all trainers need the same data flags and seed");
  }
  return Summarize(*graph_);
}

absl::StatusOr<proto::GraphAnswer> GraphShard::Query(const proto::GraphQuery& query) {
  std::shared_ptr<const Graph> graph;
  {
    MutexLock lock(mutex_);
    graph = graph_;
  }
  if (graph == nullptr) return BadInput("no graph is open");
  int64_t bytes = 0;
  for (int32_t node : query.nodes()) {
    if (!query.has_labels() && (node < 0 || node >= graph->nodes() || !graph->part.Owns(node))) {
      return BadInput("node ", node, " is not in its part of the graph");
    }
    bytes += MostNumbers(*graph, query, node) * sizeof(int32_t);
  }
  if (bytes > kMaxMessageBytes) {
    return BadInput("the answer to one query of the graph is at most ", kMaxMessageBytes >> 20,
                    " MB");
  }
  if (query.has_labels()) return ListLabels(*graph, query);
  if (query.has_neighbors()) return SampleNeighbors(*graph, query);
  return ListFacts(*graph, query);
}

}  // namespace shardline
