#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <limits>
#include <numeric>
#include <vector>

#include "cli/command.h"
#include "cli/gpu.h"
#include "cli/report.h"
#include "cli/voxel_files.h"
#include "common/catching.h"
#include "common/status.h"
#include "data/points/reader.h"

namespace shardline::cli {
namespace {

constexpr std::string_view kUsage = R"(Usage: shardline voxelize FILE --voxel_size S [FLAGS]

Puts a point cloud into voxels: by default as spconv's generators do, keeping each voxel's first
points, and with --quantize as MinkowskiEngine's sparse_quantize does.

Example: shardline voxelize scan.bin --voxel_size 0.1 --range=-80,-80,-2,80,80,6 --output voxels.npz
)";

struct Settings {
  void AddTo(Options& options);
  absl::Status Check(const Options& options);
  std::array<double, 3> size() const { return {voxel_size[0], voxel_size[1], voxel_size[2]}; }

  CloudLayout layout;
  std::vector<double> voxel_size;
  std::vector<double> range;
  std::string reduce = "none";
  VoxelCaps caps;
  bool block_filtering = false;
  HeightFilter filter;
  bool pad = false;
  bool quantize = false;
  int ignore_label = -100;
  std::string device = "auto";
  GpuToUse gpu;
  int repeat = 0;
  std::string output;
  bool json = false;
};

void Settings::AddTo(Options& options) {
  caps.max_voxels = 0;
  options.Add("voxel_size", &voxel_size, "One size, or x,y,z.");
  options.Add("range", &range, "x0,y0,z0,x1,y1,z1. Other points are dropped. By default none is.");
  options.Add("max_points", &caps.max_points, "Points to keep in each voxel.").Range(1);
  options.Add("max_voxels", &caps.max_voxels, "Voxels to keep. 0 keeps all.").Range(0, kMaxRows);
  options.Add("reduce", &reduce, "mean gives each voxel the mean of all its points.")
      .OneOf({"none", "mean"});
  options.Add("empty_mean", &caps.pad_with_mean, "Fill a voxel's unused slots with its mean.");
  options.Add("pad", &pad, "Pad an npz file's arrays with zeros to --max_voxels rows.");
  options.Add("block_filtering", &block_filtering,
              "Keep only voxels whose surroundings span a height between the two thresholds.");
  options.Add("block_factor", &filter.factor, "The width of a column of the filter, in voxels.");
  options.Add("block_size", &filter.window, "The width of the filter's surroundings, in columns.");
  options.Add("height_threshold", &filter.low, "The filter's low threshold.");
  options.Add("height_high_threshold", &filter.high, "The filter's high threshold.");
  options.Add("quantize", &quantize, "Use an endless grid from the origin, and keep labels.");
  options.Add("ignore_label", &ignore_label, "--quantize: for a voxel whose labels disagree.");
  options.Add("device", &device, "Where to compute. auto takes a GPU if there is one.")
      .OneOf({"auto", "cpu", "cuda"});
  options.Add("repeat", &repeat, "Time this many more runs, and report their median.")
      .Range(0, 1 << 20);
  options.Add("output", &output,
              "An .npz file for the arrays, or a .ply with a point for each voxel.");
  layout.AddTo(options);
  AddJsonFlag(options, &json);
}

// Fails if one of `flags` was given although `unused` holds.
absl::Status Refuse(const Options& options, bool unused, std::string_view when,
                    std::initializer_list<std::string_view> flags) {
  for (std::string_view flag : flags) {
    if (unused && options.SourceOf(flag) == Source::kFlag)
      return BadInput("--", flag, " has no effect ", when);
  }
  return absl::OkStatus();
}

absl::Status Settings::Check(const Options& options) {
  if (voxel_size.size() == 1) voxel_size.assign(3, double{voxel_size[0]});
  if (voxel_size.size() != 3) return BadInput("--voxel_size needs one number, or three as x,y,z");
  RETURN_IF_ERROR(ValidateVoxelSize<double>(size()));
  if (!range.empty() && range.size() != 6) return BadInput("--range needs x0,y0,z0,x1,y1,z1");
  if (!output.empty()) RETURN_IF_ERROR(CheckVoxelFileName(output));
  RETURN_IF_ERROR(Refuse(options, quantize, "with --quantize", {"range"}));
  RETURN_IF_ERROR(Refuse(options, !quantize, "without --quantize", {"ignore_label"}));
  RETURN_IF_ERROR(Refuse(options, quantize || reduce == "mean", "with --quantize or --reduce mean",
                         {"max_points", "max_voxels", "empty_mean", "pad", "block_filtering"}));
  RETURN_IF_ERROR(Refuse(options, caps.max_voxels == 0, "without --max_voxels", {"pad"}));
  RETURN_IF_ERROR(
      Refuse(options, !block_filtering, "without --block_filtering",
             {"block_factor", "block_size", "height_threshold", "height_high_threshold"}));
  if (caps.max_voxels == 0) caps.max_voxels = kMaxRows;
  if (block_filtering) caps.height_filter = filter;
  return absl::OkStatus();
}

// The smallest range around the cloud that begins on a multiple of the voxel size and leaves a cell
// to spare on each side, so that no rounding can put a point outside.
template <typename T>
std::array<double, 6> RangeAround(const PointCloud& cloud, const Settings& settings) {
  std::array<double, 6> range = cloud.Bounds();
  for (int axis = 0; axis < 3; ++axis) {
    const double size = settings.voxel_size[axis];
    // Far from the origin, neighbouring floats may be many cells apart.
    const double spare = size + 4 * std::numeric_limits<T>::epsilon() *
                                    std::max(std::abs(range[axis]), std::abs(range[axis + 3]));
    range[axis] = std::floor((range[axis] - spare) / size) * size;
    range[axis + 3] = std::ceil((range[axis + 3] + spare) / size) * size;
  }
  return range;
}

// Runs once, and then as many more times as are to be timed.
template <typename Run>
auto Timed(const Settings& settings, Report& report, Run run) {
  auto result = run();
  std::vector<double> milliseconds;
  for (int i = 0; i < settings.repeat && result.ok(); ++i) {
    const auto start = std::chrono::steady_clock::now();
    result = run();
    milliseconds.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
            .count());
  }
  std::ranges::sort(milliseconds);
  if (!milliseconds.empty()) report["milliseconds"] = milliseconds[milliseconds.size() / 2];
  return result;
}

template <typename T>
std::unique_ptr<GpuVoxelizer<T>> GpuVoxelizerFor(const Settings& settings) {
  if (settings.gpu.stream == nullptr) return nullptr;
  return std::get<std::unique_ptr<GpuVoxelizer<T>>>(
      settings.gpu.library->voxelizers(*settings.gpu.stream));
}

template <typename T>
absl::Status RunQuantizer(const PointCloud& cloud, const Points<T>& points,
                          const Settings& settings, Report& report) {
  Quantizer quantizer;
  const auto gpu = GpuVoxelizerFor<T>(settings);
  ASSIGN_OR_RETURN(const Quantized voxels, Timed(settings, report, [&] {
                     return gpu ? gpu->Quantize(points, settings.size())
                                : quantizer.Quantize(points, settings.size());
                   }));
  const bool mean = settings.reduce == "mean";
  report["voxels"] = voxels.cells.size();
  report["points_stored"] = mean ? cloud.size() - voxels.dropped : std::ssize(voxels.cells);
  report["points_outside"] = voxels.dropped;
  if (settings.output.empty()) return absl::OkStatus();
  const std::vector<T> rows = mean ? voxels.MeanRows(points.values, points.columns)
                                   : voxels.FirstRows(points.values, points.columns);
  std::vector<int32_t> labels;
  if (!cloud.labels.empty()) labels = voxels.Labels(cloud.labels, settings.ignore_label);
  return WriteQuantized<T>(cloud, voxels, rows, labels, settings.output);
}

template <typename T>
absl::Status RunVoxelizer(const PointCloud& cloud, const Points<T>& points,
                          const Settings& settings, Report& report) {
  std::array<double, 6> range = RangeAround<T>(cloud, settings);
  std::ranges::copy(settings.range, range.begin());
  ASSIGN_OR_RETURN(const auto grid, VoxelGrid<T>::Create(settings.size(), range));
  Voxelizer<T> voxelizer(grid);
  const auto gpu = GpuVoxelizerFor<T>(settings);
  const bool mean = settings.reduce == "mean";
  ASSIGN_OR_RETURN(const Voxels<T> voxels, Timed(settings, report, [&] {
                     if (gpu)
                       return mean ? gpu->Mean(grid, points)
                                   : gpu->Capped(grid, points, settings.caps);
                     return mean ? voxelizer.Mean(points) : voxelizer.Capped(points, settings.caps);
                   }));
  report["voxels"] = voxels.size();
  report["points_stored"] = std::reduce(voxels.counts.begin(), voxels.counts.end(), int64_t{0});
  report["points_outside"] = voxels.outside;
  report["range"] = range;
  report["grid_size"] = grid.cells;
  if (settings.output.empty()) return absl::OkStatus();
  return WriteVoxels(cloud, voxels,
                     {.max_points = mean ? 0 : settings.caps.max_points,
                      .rows = settings.pad ? settings.caps.max_voxels : voxels.size()},
                     settings.output);
}

template <typename T>
absl::Status Run(const PointCloud& cloud, const Settings& settings, Report& report) {
  const std::vector<T> matrix = cloud.Matrix<T>();
  const Points<T> points{matrix, std::ssize(cloud.ColumnNames())};
  return settings.quantize ? RunQuantizer(cloud, points, settings, report)
                           : RunVoxelizer(cloud, points, settings, report);
}

}  // namespace

Exit VoxelizeCommand(Arguments arguments) {
  Options options;
  Settings settings;
  settings.AddTo(options);
  if (WantsHelp(arguments)) return PrintHelp(kUsage, options.Help());
  ASSIGN_OR_RETURN(const std::vector<std::string> paths, options.ParseFlags(arguments));
  if (paths.size() != 1) return BadInput("voxelize takes one point cloud");
  RETURN_IF_ERROR(settings.Check(options));
  if (std::error_code ignored; std::filesystem::equivalent(paths[0], settings.output, ignored)) {
    return BadInput("--output would replace the input, ", paths[0]);
  }
  ASSIGN_OR_RETURN(settings.gpu, TakeGpu(settings.device));
  ASSIGN_OR_RETURN(const PointCloud cloud, ReadPointCloud(paths[0], settings.layout));
  Report report = {{"points", cloud.size()}, {"columns", cloud.ColumnNames()}};
  RETURN_IF_ERROR(Catching([&] {
    return cloud.double_precision ? Run<double>(cloud, settings, report)
                                  : Run<float>(cloud, settings, report);
  }));
  PrintReport(report, settings.json);
  return 0;
}

}  // namespace shardline::cli
