#include <numeric>

#include "models/graphsage/local_graph.h"
#include "models/graphsage/remote_graph.h"
#include "tests/local_shards.h"
#include "tests/matchers.h"

namespace shardline::graphsage {
namespace {

TEST(GraphStore, ThePserversGiveWhatTheLocalStoreGives) {
  for (int pservers : {1, 2, 5}) {
    const bool features = pservers != 2;
    const GraphSource source = {.view = {.use_features = features, .normalize = true}};
    const auto local = MakeLocalGraph(ReadGraph("demo", source, 3).value());
    const auto client = ConnectToLocalShards(pservers);
    const auto remote = OpenRemoteGraph(*client, "demo", source, 3).value();
    EXPECT_EQ(remote->shape().split_sizes, local->shape().split_sizes);

    std::vector<int64_t> samples(40);
    std::iota(samples.rbegin(), samples.rend(), 100);
    const auto load = [&](const GraphStore& store, const std::vector<int>& fanouts) {
      std::vector<float> targets(samples.size() * 6);
      const auto seeds = store.Seeds(Split::kTest, samples, targets.data(), 6).value();
      const Subgraph graph = store.Sample(seeds, fanouts, 11).value();
      std::vector<float> rows(graph.nodes.size() * store.shape().feature_dim);
      EXPECT_OK(store.CopyFeatures(graph.nodes, rows.data()));
      const auto keys = features ? std::vector<uint64_t>() : store.Keys(graph.nodes).value();
      return std::tuple(targets, graph.nodes, graph.within_hops, graph.offsets, graph.sources, rows,
                        keys);
    };
    for (const std::vector<int>& fanouts : {std::vector{7, 3}, {1 << 30, 2, 4}, {0, 5}}) {
      EXPECT_TRUE(load(*remote, fanouts) == load(*local, fanouts)) << pservers << " " << fanouts[0];
    }
    EXPECT_BAD_INPUT(remote->Sample({{6000}}, {{1}}, 0), "not one of the graph's 6000 nodes");
    EXPECT_BAD_INPUT(OpenRemoteGraph(*client, "demo", source, 4), "it holds another graph");
  }
}

}  // namespace
}  // namespace shardline::graphsage
