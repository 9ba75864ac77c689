#include "models/graphsage/recipe.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "common/log.h"
#include "data/graph/reader.h"
#include "models/graphsage/node_classifier.h"

namespace shardline::graphsage {
namespace {

// In the order of Aggregator.
const std::vector<std::string>& AggregatorNames() {
  static const std::vector<std::string> names = {"graphsage_mean", "graphsage_meanpool",
                                                 "graphsage_maxpool", "graphsage_lstm"};
  return names;
}

class GraphSageRecipe : public Recipe {
 public:
  void AddTo(Options& options) override {
    source_.AddTo(options);
    options.Add("normalize", &normalize_, "Standardise the features, unless they are all 0 or 1.")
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

  absl::StatusOr<std::unique_ptr<Model>> Build(const std::string& data,
                                               uint64_t seed) const override {
    ASSIGN_OR_RETURN(Graph graph, ReadGraph(data, source_, seed));
    LogInfo(graph.Describe());
    if (classes_ != 0 && classes_ < graph.classes) {
      return BadInput("num_class is ", classes_, ", but the graph has ", graph.classes, " classes");
    }
    if (graph.features.dim == 0) {
      LogInfo("no features: learning an embedding of ", embedding_dim_, " floats for each node");
    }
    // Scaling a bag of words to unit variance would give its rarest words the most weight.
    const auto is_flag = [](float value) { return value == 0 || value == 1; };
    if (normalize_ && !std::ranges::all_of(graph.features.values, is_flag)) {
      graph.StandardizeFeatures();
    }
    const std::vector<std::string>& names = AggregatorNames();
    const NetworkShape shape{
        .aggregator = static_cast<Aggregator>(std::ranges::find(names, type_) - names.begin()),
        .inputs = graph.features.dim > 0 ? graph.features.dim : embedding_dim_,
        .hidden = hidden_,
        .layers = std::ssize(fanouts_),
        .classes = std::max(classes_, graph.classes)};
    return MakeNodeClassifier(std::move(graph), shape, fanouts_, seed);
  }

 private:
  GraphSource source_;
  bool normalize_ = true;
  std::string type_ = "graphsage_mean";
  int hidden_ = 128;
  std::vector<int> fanouts_ = {25, 10};
  int classes_ = 0;
  int embedding_dim_ = 64;
};

}  // namespace

std::unique_ptr<Recipe> MakeRecipe() { return std::make_unique<GraphSageRecipe>(); }

}  // namespace shardline::graphsage
