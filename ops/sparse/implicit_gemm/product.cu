// The forward pass, and the input's gradient, which is the same product along the reverse routes.

#include <algorithm>
#include <utility>

#include "ops/sparse/implicit_gemm/implicit_gemm.h"
#include "ops/sparse/implicit_gemm/pipeline.h"

namespace shardline::cuda {
namespace {

constexpr int kThreads = Tiles::kRows;

template <typename T, int kColumns>
struct Stage {
  static constexpr int kStride = kDepth<T> + kChunk<T>;

  T rows[Tiles::kRows][kStride];
  Panel<T, kColumns> weights;
  bool warp_has_rows[kThreads / kWarpSize];
};

// [offsets, depth, columns], padded with zeros to whole steps and blocks.
template <typename T>
struct PackedWeight {
  const T* values;
  int depth;
  int columns;
};

// What a thread needs for one of its tile's offsets.
struct Entry {
  int32_t offset;
  Four<int32_t> rows;
};

// A block owns kColumns of a tile's rows, and each warp 32 of those rows. The block passes over the
// offsets at which the tile has no neighbour, and a warp over those at which its own rows have
// none.
template <typename P, int kColumns, typename T = typename P::Value>
__global__ void __launch_bounds__(kThreads, 2)
    MultiplyTiles(Tiles::View tiles, Rows<T> input, PackedWeight<T> weight, Rows<T> output) {
  using Own = Stage<T, kColumns>;
  using Weights = Panel<T, kColumns>;
  const unsigned blocks_per_tile = weight.columns / kColumns;
  // The last tiles have the most offsets, so they start first.
  const int64_t tile = tiles.count - 1 - blockIdx.x / blocks_per_tile;
  const int first_column = static_cast<int>(blockIdx.x % blocks_per_tile * kColumns);
  const int thread = static_cast<int>(threadIdx.x);
  const int first_row = thread / kWarpSize * kWarpSize;
  const int entries = tiles.entries[tile];

  // Each entry is read while the one before it is at work.
  int entry = 0;
  const auto read_entry = [&] {
    if (entry >= entries) return Entry{};
    return Entry{tiles.offset(tile, entry),
                 reinterpret_cast<const Four<int32_t>*>(tiles.feeders(tile, entry))[thread / 4]};
  };
  Entry now = {};
  Entry next = read_entry();
  bool has_rows = false;
  int channel = 0;
  const auto fetch = [&](Own& stage) {
    if (channel == 0) {
      now = next;
      ++entry;
      next = read_entry();
      has_rows = __ballot_sync(kAllLanes, (now.rows[0] & now.rows[1] & now.rows[2] & now.rows[3]) !=
                                              kNoRow) != 0;
    }
    if (thread == first_row) stage.warp_has_rows[thread / kWarpSize] = has_rows;
    const int chunk = thread % 4 * kChunk<T>;
    if (has_rows)
      Gather(input, now.rows, channel + chunk, &stage.rows[thread / 4 * 4][chunk], Own::kStride);
    const T* const weights = weight.values +
                             (int64_t{now.offset} * weight.depth + channel) * weight.columns +
                             first_column;
#pragma unroll
    for (int i = 0; i < kDepth<T> * Weights::kChunksPerRow; i += kThreads) {
      const int row = (i + thread) / Weights::kChunksPerRow;
      const int column = (i + thread) % Weights::kChunksPerRow * kChunk<T>;
      __pipeline_memcpy_async(&stage.weights.values[row][column],
                              weights + (row * weight.columns + column), kChunk<T> * sizeof(T));
    }
    channel = channel + kDepth<T> == weight.depth ? 0 : channel + kDepth<T>;
  };

  WarpProduct<P, kColumns> product;
  WarpScratch& scratch =
      RunPipeline<Own>(entries * (weight.depth / kDepth<T>), fetch, [&](const Own& stage) {
        if (!stage.warp_has_rows[thread / kWarpSize]) return;
        product.template Add<false>(&stage.rows[first_row][0], Own::kStride,
                                    &stage.weights.values[0][0], Weights::kStride);
      });
  product.Drain(scratch, [&](int row, int column, const Four<float>& sums) {
    const int64_t place = tile * Tiles::kRows + first_row + row;
    if (place < tiles.rows) output.Store(tiles.order[place], first_column + column, sums);
  });
}

// Each block gathers its tile's rows anew, which is taken to cost as much as 32 more columns. So
// wide blocks are the cheapest, unless they are too few to fill the GPU. No sum depends on this.
int ChooseWidth(int64_t tiles, int64_t columns, int64_t enough_blocks) {
  return std::ranges::min(kWidths, {}, [&](int width) {
    return std::max(tiles * DivideUp(columns, width), enough_blocks) * (width + 32);
  });
}

// Pads, casts and perhaps transposes, in one launch.
template <typename T, typename W>
Array<T> PackWeight(const Stream& stream, const W* weight, WeightLayout layout, int32_t volume,
                    int inputs, int outputs, PackedWeight<T> shape) {
  return Tabulate<T>(stream, int64_t{volume} * shape.depth, shape.columns,
                     [=] __device__(int64_t row, int64_t output) {
                       const int64_t input = row % shape.depth;
                       if (input >= inputs || output >= outputs) return T{};
                       return Convert<T>(weight[layout(row / shape.depth, input, output)]);
                     });
}

template <typename P, typename T = typename P::Value>
void Multiply(const ImplicitGemm& layer, const TableRoutes& routes, Rows<T> input,
              const View& weight, WeightLayout layout, Rows<T> output) {
  const Stream& stream = layer.stream;
  if (routes.from_rows == 0 || routes.to_rows == 0)
    return stream.Fill(output.data, 0, routes.to_rows * output.columns * sizeof(T));
  const Tiles::View tiles = routes.table->tiles(stream);
  const int width = ChooseWidth(tiles.count, output.columns, layer.enough_blocks);
  PackedWeight<T> packed{.depth = static_cast<int>(DivideUp(input.columns, kDepth<T>) * kDepth<T>),
                         .columns = static_cast<int>(DivideUp(output.columns, width) * width)};
  const auto pack = [&](const auto* values) {
    return PackWeight(stream, values, layout, routes.volume, input.columns, output.columns, packed);
  };
  const Array<T> values =
      weight.element == Element::kFloat32 ? pack(weight.As<float>()) : pack(weight.As<T>());
  packed.values = values.data();
  WithWidth(width, [&]<int kColumns>() {
    const Grid grid{tiles.count * (packed.columns / width), kThreads,
                    kStages * sizeof(Stage<T, kColumns>)};
    Launch(stream, MultiplyTiles<P, kColumns>, grid, tiles, input, packed, output);
  });
}

void MultiplyAlong(const ImplicitGemm& layer, const TableRoutes& routes, const View& input,
                   const View& weight, WeightLayout layout, const View& output) {
  WithPrecision(input.element, layer.options.tf32, [&]<typename P>() {
    using Matrix = Rows<typename P::Value>;
    Multiply<P>(layer, routes, Matrix(input), weight, layout, Matrix(output));
  });
}

}  // namespace

void ImplicitGemm::Forward(const View& input, const View& weight, const View& output) const {
  const TableRoutes& routes = TableRoutes::Of(*map.forward);
  const WeightLayout layout(routes, input.shape[1], output.shape[1], options.outputs_first);
  MultiplyAlong(*this, routes, input, weight, layout, output);
}

void ImplicitGemm::InputGradient(const View& output_gradient, const View& weight,
                                 const View& input_gradient) const {
  const TableRoutes& routes = TableRoutes::Of(*map.backward);
  WeightLayout layout(routes, input_gradient.shape[1], output_gradient.shape[1],
                      options.outputs_first);
  std::swap(layout.by_input, layout.by_output);
  MultiplyAlong(*this, routes, output_gradient, weight, layout, input_gradient);
}

}  // namespace shardline::cuda
