#include <pybind11/numpy.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include <memory>
#include <vector>

#include "common/status.h"
#include "data/activitynet.h"
#include "data/graph/reader.h"
#include "data/icdar.h"
#include "data/points/reader.h"
#include "data/text_table.h"
#include "python/native/arrays.h"
#include "python/native/bindings.h"
#include "python/native/errors.h"

namespace shardline::python {
namespace {

using Path = const std::filesystem::path&;

py::tuple ReadCloud(Path path, const std::string& columns, const std::string& layout) {
  PointCloud cloud = Unlocked([&] { return ReadPointCloud(path, {columns, layout}); });
  py::dict attributes;
  for (auto& [name, values] : cloud.attributes) attributes[ToText(name)] = Adopt(values);
  return py::make_tuple(Adopt(cloud.positions), cloud.double_precision, Adopt(cloud.colors),
                        Adopt(cloud.labels), attributes);
}

py::tuple ReadGraphFiles(const std::string& path, const GraphSource& source, uint64_t seed) {
  Graph graph = Unlocked([&] { return ReadGraph(path, source, seed); });
  return py::make_tuple(Adopt(graph.keys), Adopt(graph.neighbors.offsets),
                        Adopt(graph.neighbors.values), Adopt(graph.features.values),
                        Adopt(graph.labels.offsets), Adopt(graph.labels.values), graph.classes,
                        Adopt(graph.splits[0]), Adopt(graph.splits[1]), Adopt(graph.splits[2]));
}

py::tuple ReadTable(Path path, const std::vector<std::string>& names, const std::string& layout) {
  const auto read = [&](Reading& reading) -> absl::StatusOr<TextTable> {
    ASSIGN_OR_RETURN(TextTable table, TextTable::Read(path, reading, names));
    RETURN_IF_ERROR(table.ForEachRow([](TextTable::Cells) { return absl::OkStatus(); }));
    return table;
  };
  const TextTable table = Unlocked([&] { return Reading::Settle(layout, read); });
  py::list header;
  for (const std::string& name : table.header()) header.append(ToText(name));
  py::list rows;
  Unwrap(table.ForEachRow([&](TextTable::Cells cells) {
    py::list row;
    for (std::string_view cell : cells) row.append(ToText(cell));
    rows.append(row);
    return absl::OkStatus();
  }));
  return py::make_tuple(header, rows);
}

py::dict ReadBoxes(Path path) {
  py::dict images;
  for (const auto& [image, boxes] : Unlocked([&] { return ReadTextBoxes(path, "gt_"); })) {
    py::list list;
    for (const TextBox& box : boxes) list.append(py::make_tuple(box.corners, box.ignored));
    images[ToText(image)] = list;
  }
  return images;
}

py::list ReadVideos(Path path) {
  py::list videos;
  for (const Video& video : Unlocked([&] { return ReadAnnotations(path); })) {
    py::list segments;
    for (const auto& [start, end] : video.segments) segments.append(py::make_tuple(start, end));
    videos.append(
        py::make_tuple(ToText(video.name), video.duration, ToText(video.subset), segments));
  }
  return videos;
}

}  // namespace

void BindReaders(py::module_& module) {
  using Text = const std::string&;
  module.def("read_point_cloud", ReadCloud);
  py::class_<GraphSource>(module, "GraphSource")
      .def(py::init([](Path edges, Path labels, Path features, Text id_column, Text label_column,
                       Text edge_columns, Text feature_columns, Text layout, bool symmetric,
                       bool normalize) {
             return GraphSource{
                 edges,           labels,       features,
                 id_column,       label_column, edge_columns,
                 feature_columns, layout,       {.symmetry = symmetric, .normalize = normalize}};
           }),
           py::arg("edges") = "", py::arg("labels") = "", py::arg("features") = "",
           py::arg("id_column") = "", py::arg("label_column") = "", py::arg("edge_columns") = "",
           py::arg("feature_columns") = "", py::arg("layout") = "", py::arg("symmetric") = true,
           py::arg("normalize") = false);
  module.def("read_graph", ReadGraphFiles);
  module.def("read_table", ReadTable);
  module.def("read_text_boxes", ReadBoxes);
  module.def("read_videos", ReadVideos);
}

}  // namespace shardline::python
