#include <cstdlib>
#include <filesystem>
#include <set>

#include "data/graph/reader.h"
#include "data/points/reader.h"
#include "tests/ops/cuda/embedding_checks.h"
#include "tests/ops/cuda/graph_checks.h"
#include "tests/ops/cuda/implicit_gemm_checks.h"
#include "tests/ops/cuda/voxel_checks.h"

namespace shardline::cuda {
namespace {

class CudaOnRealData : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (const char* named = std::getenv("SHARDLINE_TEST_DATA")) folder_ = named;
    if (!exists(folder_ / "points") || !exists(folder_ / "graph")) {
      GTEST_SKIP() << "no real data; set SHARDLINE_TEST_DATA";
    }
  }

  PointCloud Cloud(const char* name) const {
    return ReadPointCloud(folder_ / "points" / name).value();
  }

  std::vector<Site> SitesOf(const char* name, double size) const {
    const PointCloud cloud = Cloud(name);
    Quantizer quantizer;
    const auto voxels = quantizer.Quantize<double>({cloud.positions}, {size, size, size}).value();
    std::vector<Site> sites;
    sites.reserve(voxels.cells.size());
    for (const auto& [x, y, z] : voxels.cells) sites.push_back({0, x, y, z});
    return sites;
  }

  std::filesystem::path folder_;
};

TEST_F(CudaOnRealData, VoxelizesALidarSweep) {
  const std::vector<float> values = Cloud("lidar/benchmark-pc.npz").Matrix<float>();
  const auto grid = VoxelGrid<float>::Create({0.1, 0.1, 0.1}, {-80, -80, -2, 80, 80, 6}).value();
  // spconv's count.
  EXPECT_EQ(ExpectSameVoxels<float>({values}, grid, std::nullopt), 125562);
  ExpectSameVoxels<float>({values}, grid,
                          VoxelCaps{.max_points = 5, .max_voxels = 40000, .pad_with_mean = true});
  ExpectSameVoxels<float>({values}, grid,
                          VoxelCaps{.max_points = 3, .height_filter = HeightFilter()});
}

TEST_F(CudaOnRealData, QuantizesLabelledScans) {
  const PointCloud street = Cloud("semantickitti/raw/000000.bin");
  const std::vector<float> values = street.Matrix<float>();
  ExpectSameQuantized<float>({values, 4}, {0.05, 0.05, 0.05}, street.labels);
  // In UTM coordinates.
  const PointCloud town = Cloud("aerial/b9_training.ply");
  ExpectSameQuantized<double>({town.positions}, {1, 1, 1}, town.labels);
}

TEST_F(CudaOnRealData, MapsALidarSweep) {
  const Families families(SitesOf("lidar/benchmark-pc.npz", 0.1));
  ExpectSameLinks(families.Convolution(Window::Cube(3)));
  ExpectSameLinks(families.Convolution(Window::Cube(2, 2)));
}

// A small one, as the host takes long over each barrier.
TEST_F(CudaOnRealData, ConvolvesALidarScan) {
  const Families families(SitesOf("lidar/kitti_000008.bin", 0.3));
  const Links links = families.Convolution(Window::Cube(3));
  ExpectSameConvolution<float>(links, 32, 32);
  GemmCase{32, 32, Element::kBFloat16}.ExpectRight(links);
}

TEST_F(CudaOnRealData, SortedTilesSkipMostOffsets) {
  const Families families(SitesOf("semantickitti/raw/000000.bin", 0.1));
  const auto [host, device] = families.Convolution(Window::Cube(3));
  const Tiles::View tiles = TableRoutes::Of(*device->map.forward).table->tiles(stream());
  const std::vector<int32_t> entries =
      stream().Download<int32_t>(std::span(tiles.entries, tiles.count));
  std::set<std::pair<const Pairs*, int32_t>> unsorted;
  for (const auto& pairs : PairRoutes::Of(*host->map.forward).by_offset) {
    for (int32_t to : pairs->to) unsorted.emplace(pairs.get(), to / Tiles::kRows);
  }
  EXPECT_LT(std::reduce(entries.begin(), entries.end()), 0.7 * unsorted.size());
}

TEST_F(CudaOnRealData, SamplesAndAggregatesGraphs) {
  for (const char* name : {"cora/planetoid", "amazon_photo/amazon_photo.npz", "facebook"}) {
    SCOPED_TRACE(name);
    const Graph graph =
        ReadGraph(folder_ / "graph" / name, {.view = {.use_features = false}}, 0).value();
    const std::vector<int32_t>& test = graph.nodes_of(Split::kTest);
    const std::vector<int64_t> seeds(test.begin(), test.begin() + 512);
    const shardline::Subgraph sample =
        ExpectSameSample({graph.neighbors.offsets, graph.neighbors.values}, seeds, {25, 10}, 7);
    Random random(1);
    ExpectSameReductions({sample.offsets, sample.sources, 16},
                         Noise<float>(std::ssize(sample.nodes) * 16, random));
    std::vector<uint64_t> ids;
    ids.reserve(sample.sources.size());
    for (int64_t source : sample.sources) ids.push_back(graph.keys[sample.nodes[source]]);
    ExpectSameLookup(ids, 8);
  }
}

}  // namespace
}  // namespace shardline::cuda
