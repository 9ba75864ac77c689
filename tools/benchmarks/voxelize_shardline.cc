// Shardline's side of voxelize.py: voxelize_shardline FOLDER MAX_POINTS MAX_VOXELS CALLS
//
// Voxelizes the clouds of FOLDER/clouds.npy in turn, and writes the last result to ours.npz. Prints
// the bytes that it used beyond input and output, and then the seconds of each call. A MAX_POINTS
// of 0 asks for means.

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <string>

#include "common/log.h"
#include "data/npy.h"
#include "data/npy_writer.h"
#include "ops/voxelize/voxelize.h"

namespace shardline {
namespace {

int64_t PeakBytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes << 10;
}

absl::Status Run(const std::filesystem::path& folder, const VoxelCaps& caps, int calls) {
  ASSIGN_OR_RETURN(const NpyArray array, NpyArray::Read(folder / "clouds.npy"));
  ASSIGN_OR_RETURN(const std::vector<float> clouds, array.As<float>());
  const size_t cloud_size = clouds.size() / array.shape()[0];
  ASSIGN_OR_RETURN(const auto grid,
                   VoxelGrid<float>::Create({0.1, 0.1, 0.1}, {-80, -80, -2, 80, 80, 6}));

  // Memory that has been freed must not hide what the voxelizer takes.
  malloc_trim(0);
  if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush)) {
    return Failure("cannot reset the peak of resident memory");
  }
  const int64_t before = PeakBytes();
  Voxelizer<float> voxelizer(grid);
  Voxels<float> voxels;
  std::string seconds;
  for (int call = 0; call < calls; ++call) {
    const Points<float> points{
        std::span(clouds).subspan(call * cloud_size % clouds.size(), cloud_size)};
    const auto start = std::chrono::steady_clock::now();
    ASSIGN_OR_RETURN(
        voxels, caps.max_points == 0 ? voxelizer.Mean(points) : voxelizer.Capped(points, caps));
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    absl::StrAppend(&seconds, " ", took.count());
  }
  const int64_t output = voxels.values.size_bytes() + voxels.cells.size_bytes() +
                         voxels.counts.size_bytes() + voxels.voxel_of_point.size_bytes();
  std::cout << PeakBytes() - before - output << seconds << '\n';

  return WriteNpz(
      {{"voxels", ArrayView::Of(voxels.values, {voxels.size(), std::max(caps.max_points, 1), 3})},
       {"cells", ArrayView::Of(voxels.cells)},
       {"counts", ArrayView::Of(voxels.counts)},
       {"ids", ArrayView::Of(voxels.voxel_of_point)}},
      folder / "ours.npz");
}

}  // namespace
}  // namespace shardline

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const shardline::VoxelCaps caps{.max_points = std::stoi(argv[2]),
                                  .max_voxels = std::stoi(argv[3])};
  return shardline::ReportExit(shardline::Run(argv[1], caps, std::stoi(argv[4])));
}
