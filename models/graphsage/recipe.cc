#include "models/graphsage/recipe.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "common/log.h"
#include "data/graph/reader.h"
#include "models/graphsage/local_graph.h"
#include "models/graphsage/node_classifier.h"
#include "models/graphsage/remote_graph.h"

namespace shardline::graphsage {
namespace {

constexpr const char* kEncoding = "data.encoding";

// In the order of Aggregator.
const std::vector<std::string>& AggregatorNames() {
  static const std::vector<std::string> names = {"graphsage_mean", "graphsage_meanpool",
                                                 "graphsage_maxpool", "graphsage_lstm"};
  return names;
}

class GraphSageRecipe : public Recipe {
 public:
  void AddTo(Options& options, Task) override {
    source_.AddTo(options);
    options
        .Add("graph_store", &store_,
             "Who holds the graph: each trainer all of it, or each pserver a part.")
        .OneOf({"local", "servers"});
    options
        .Add("normalize", &source_.view.normalize,
             "Standardise the features, unless they are all 0 or 1.")
        .Saved();
    options.Add("graphsage_type", &type_, "How a node sums up its neighbours.")
        .OneOf(AggregatorNames())
        .Saved();
    options.Add("hidden_size", &hidden_, "A layer has twice this many outputs.")
        .Range(1, 1 << 14)
        .Saved();
    options.Add("samples", &fanouts_, "Neighbours to sample at each hop; one layer for each.")
        .Range(0)
        .Saved();
    options.Add("num_class", &classes_, "Outputs of the network. 0 takes the data's number.")
        .Range(0, 1 << 20)
        .Saved();
    options
        .Add("embedding_dim", &embedding_dim_, "Floats learned per node if there are no features.")
        .Range(1, 1 << 14)
        .Saved();
  }

  absl::StatusOr<std::unique_ptr<Model>> Build(const Request& request) override {
    const uint64_t seed = request.loop.seed;
    source_.view.to_predict = request.task == Task::kPredict;
    if (const auto saved = request.derived.find(kEncoding); saved != request.derived.end()) {
      ASSIGN_OR_RETURN(source_.view.encoding, GraphEncoding::FromJson(saved->second));
      source_.view.may_encode_afresh = request.task == Task::kTrain && request.loop.resume.empty();
    } else if (!request.StartsAfresh()) {
      // A checkpoint that has no encoding keeps the row of node 007 under the key 7.
      source_.layout += source_.layout.empty() ? "integer_ids" : ",integer_ids";
    }
    ASSIGN_OR_RETURN(std::unique_ptr<GraphStore> store, OpenStore(request, seed));
    const GraphStore::Shape graph = store->shape();
    request.derived[kEncoding] = graph.encoding;
    if (classes_ != 0 && classes_ < graph.classes) {
      return BadInput("num_class is ", classes_, ", but the graph has ", graph.classes, " classes");
    }
    if (graph.feature_dim == 0) {
      LogInfo("no features: learning an embedding of ", embedding_dim_, " floats for each node");
    }
    const std::vector<std::string>& names = AggregatorNames();
    const NetworkShape shape{
        .aggregator = static_cast<Aggregator>(std::ranges::find(names, type_) - names.begin()),
        .inputs = graph.feature_dim > 0 ? graph.feature_dim : embedding_dim_,
        .hidden = hidden_,
        .layers = std::ssize(fanouts_),
        .classes = std::max(classes_, graph.classes),
        .multi_label = graph.multi_label};
    return MakeNodeClassifier(std::move(store), shape, fanouts_, seed);
  }

 private:
  absl::StatusOr<std::unique_ptr<GraphStore>> OpenStore(const Request& request,
                                                        uint64_t seed) const {
    if (store_ == "local") {
      ASSIGN_OR_RETURN(Graph graph, ReadGraph(request.data, source_, seed));
      if (!graph.reading.empty()) LogInfo("read ", DescribeNotes(graph.reading));
      LogInfo(graph.Describe());
      return MakeLocalGraph(std::move(graph));
    }
    if (request.cluster.pservers.empty())
      return BadInput("--graph_store servers needs a job with pservers");
    ASSIGN_OR_RETURN(Client* const client, request.connect());
    return OpenRemoteGraph(*client, request.data, source_, seed);
  }

  GraphSource source_ = {.view = {.normalize = true}};
  std::string store_ = "local";
  std::string type_ = "graphsage_mean";
  int hidden_ = 128;
  std::vector<int> fanouts_ = {25, 10};
  int classes_ = 0;
  int embedding_dim_ = 64;
};

}  // namespace

std::unique_ptr<Recipe> MakeRecipe() { return std::make_unique<GraphSageRecipe>(); }

}  // namespace shardline::graphsage
