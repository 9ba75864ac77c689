#include <numeric>
#include <string>
#include <vector>

#include "pybind11/stl.h"
#include "python/native/arrays.h"
#include "python/native/bindings.h"
#include "python/native/held_worker.h"
#include "worker/client/graph_client.h"

namespace shardline::python {
namespace {

absl::StatusOr<GraphClient> Open(Worker& worker, const std::string& path, const GraphSource& source,
                                 uint64_t seed) {
  const internal::WorkerState& state = internal::WorkerState::Of(worker);
  RETURN_IF_ERROR(state.CheckOpen());
  const Cluster& cluster = state.job.cluster();
  if (cluster.pservers.empty() && !cluster.alone()) {
    return BadInput("with ", cluster.trainers,
                    " trainers, open_graph needs pservers: launch the job with --servers, or have "
                    "each trainer call shardline.io.read_graph");
  }
  return GraphClient::Open(state.job.client(), path, source, seed);
}

class HeldGraph {
 public:
  HeldGraph(HeldWorker& worker, const std::string& path, const GraphSource& source, uint64_t seed)
      : worker_(worker),
        graph_(worker.Run([&](Worker& own) { return Open(own, path, source, seed); })) {}

  py::tuple Shape() const {
    const proto::GraphSummary& all = graph_.summary();
    return py::make_tuple(all.nodes(), all.edges(), all.feature_dim(), all.classes(),
                          all.multi_label());
  }

  py::tuple Labels(int split) {
    std::vector<int64_t> samples(graph_.summary().split_sizes().at(split));
    std::iota(samples.begin(), samples.end(), 0);
    GraphClient::Lists lists =
        Run([&] { return graph_.Labels(static_cast<Split>(split), samples); });
    return py::make_tuple(Adopt(lists.offsets), Adopt(lists.items));
  }

  py::tuple Sample(const Array<int64_t>& seeds, const std::vector<int>& fanouts, uint64_t key) {
    Subgraph found =
        Run([&, nodes = ValuesOf(seeds)] { return graph_.Sample(nodes, fanouts, key); });
    return py::make_tuple(Adopt(found.nodes), Adopt(found.sources), Adopt(found.offsets),
                          found.within_hops);
  }

  Array<float> Features(const Array<int64_t>& nodes) {
    Array<float> rows({nodes.size(), graph_.summary().feature_dim()});
    Run([&, own = ValuesOf(nodes), data = rows.mutable_data()] {
      return graph_.Features(own, data);
    });
    return rows;
  }

  py::array Keys(const Array<int64_t>& nodes) {
    std::vector<uint64_t> keys = Run([&, own = ValuesOf(nodes)] { return graph_.Keys(own); });
    return Adopt(keys);
  }

 private:
  template <typename Call>
  decltype(Unlocked(std::declval<Call>())) Run(Call call) {
    return worker_.Run([&](Worker& worker) -> decltype(call()) {
      RETURN_IF_ERROR(internal::WorkerState::Of(worker).CheckOpen());
      return call();
    });
  }

  HeldWorker& worker_;
  const GraphClient graph_;
};

}  // namespace

void BindGraph(py::module_& module) {
  py::class_<HeldGraph>(module, "Graph")
      .def(py::init<HeldWorker&, const std::string&, const GraphSource&, uint64_t>(),
           py::keep_alive<1, 2>())
      .def("shape", &HeldGraph::Shape)
      .def("labels", &HeldGraph::Labels)
      .def("sample", &HeldGraph::Sample)
      .def("features", &HeldGraph::Features)
      .def("keys", &HeldGraph::Keys);
}

}  // namespace shardline::python
