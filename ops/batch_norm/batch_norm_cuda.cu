// A block has 32 channels of a stripe of rows, and a thread four of those channels in every 32nd
// row. Each block that uses sums adds up their stripes for itself, which saves a launch between.

#include "ops/batch_norm/batch_norm_cuda.h"
#include "ops/batch_norm/channel.h"
#include "ops/cuda/floats.h"
#include "ops/cuda/launch.h"

namespace shardline::cuda {
namespace {

constexpr int kChannels = 32;
constexpr int kThreadsPerRow = kChannels / 4;
constexpr int kRowLanes = 32;
constexpr int kThreads = kRowLanes * kThreadsPerRow;

struct Layout {
  Layout(const View& matrix, int64_t stripes)
      : rows(matrix.shape[0]),
        channels(static_cast<int>(matrix.shape[1])),
        stripes(static_cast<int>(stripes)) {}

  Grid grid() const { return {stripes * DivideUp(channels, kChannels), kThreads}; }

  __device__ int stripe() const { return static_cast<int>(blockIdx.x % stripes); }
  __device__ int first_channel() const {
    return static_cast<int>(blockIdx.x / stripes * kChannels);
  }
  __device__ static int own_channel() { return static_cast<int>(threadIdx.x % kThreadsPerRow * 4); }
  // Of the thread.
  __device__ int column() const { return first_channel() + own_channel(); }
  __device__ int64_t first_row() const {
    return rows * stripe() / stripes + threadIdx.x / kThreadsPerRow;
  }
  __device__ int64_t end_row() const { return rows * (stripe() + 1) / stripes; }
  // The first threads each see to one of the block's channels.
  __device__ int led_channel() const { return first_channel() + static_cast<int>(threadIdx.x); }
  __device__ bool leads() const { return threadIdx.x < kChannels && led_channel() < channels; }

  int64_t rows;
  int channels;
  int stripes;
};

template <int kParts>
using Parts = ChannelSums[kParts][kChannels];

// Gives each thread that leads a channel the sum of its parts.
template <int kParts>
__device__ ChannelSums AddParts(const Parts<kParts>& parts) {
  __syncthreads();
  ChannelSums total = {};
  for (int part = 0; part < kParts && threadIdx.x < kChannels; ++part)
    total += parts[part][threadIdx.x];
  return total;
}

// `of_channel(i)` gives the thread's sums for the i-th of its four channels.
template <typename OfChannel>
__device__ void WriteStripe(const Layout& layout, StripedSums sums, OfChannel of_channel) {
  __shared__ Parts<kRowLanes> parts;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    parts[threadIdx.x / kThreadsPerRow][Layout::own_channel() + i] = of_channel(i);
  const ChannelSums total = AddParts(parts);
  if (layout.leads()) sums.Set(layout.stripe(), layout.led_channel(), total);
}

constexpr int kStripeLanes = kThreads / kChannels;

// Gives each thread that leads a channel its total over the stripes.
__device__ ChannelSums AddStripes(const Layout& layout, StripedSums sums,
                                  Parts<kStripeLanes>& parts) {
  const int channel = layout.first_channel() + static_cast<int>(threadIdx.x % kChannels);
  const unsigned lane = threadIdx.x / kChannels;
  ChannelSums own = {};
  for (int64_t stripe = lane; stripe < sums.stripes && channel < layout.channels;
       stripe += kStripeLanes)
    own += sums.Get(stripe, channel);
  parts[lane][threadIdx.x % kChannels] = own;
  return AddParts(parts);
}

// The gradient that passes the ReLU.
template <typename T>
struct Gated {
  Gated(const Norm& norm, const View& of_output)
      : gradient(of_output), output(norm.relu ? norm.output : View()) {}

  __device__ Four<Wide<T>> Load(int64_t row, int column) const {
    Four<Wide<T>> values = gradient.Load(row, column);
    if (output.data == nullptr) return values;
    const Four<Wide<T>> gates = output.Load(row, column);
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = gates[i] <= 0 ? 0 : values[i];
    return values;
  }

  Rows<T> gradient;
  Rows<T> output;
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 2)
    SumMomentsKernel(Layout layout, Rows<T> input, StripedSums sums) {
  using Values = Four<Wide<T>>;
  const int64_t end = layout.end_row();
  const int column = layout.column();
  const Values pivot = layout.first_row() < end ? input.Load(layout.first_row(), column) : Values{};
  Values sum = {};
  Values squares = {};
  int count = 0;
#pragma unroll 4
  for (int64_t row = layout.first_row(); row < end; row += kRowLanes, ++count) {
    const Values x = input.Load(row, column);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sum[i] += x[i] - pivot[i];
      squares[i] += (x[i] - pivot[i]) * (x[i] - pivot[i]);
    }
  }
  WriteStripe(layout, sums,
              [&](int i) { return ChannelSums::Around(pivot[i], count, sum[i], squares[i]); });
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 2)
    NormalizeKernel(Layout layout, ForwardChannels<Wide<T>> channels, StripedSums sums, bool relu,
                    Rows<T> input, Rows<T> residual, Rows<T> output) {
  using W = Wide<T>;
  __shared__ Parts<kStripeLanes> parts;
  __shared__ Affine<W> affines[kChannels];
  const ChannelSums total = AddStripes(layout, sums, parts);
  if (threadIdx.x < kChannels)
    affines[threadIdx.x] = layout.leads()
                               ? channels.Of(layout.led_channel(), total, layout.stripe() == 0)
                               : Affine<W>{};
  __syncthreads();
  const Affine<W>* const own = affines + Layout::own_channel();
  const int64_t end = layout.end_row();
  const int column = layout.column();
  for (int64_t row = layout.first_row(); row < end; row += kRowLanes) {
    Four<W> values = input.Load(row, column);
    const Four<W> added = residual.data == nullptr ? Four<W>{} : residual.Load(row, column);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const W sum = (values[i] - own[i].mean) * own[i].scale + own[i].shift + added[i];
      values[i] = relu && sum < 0 ? 0 : sum;
    }
    output.Store(row, column, values);
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 2)
    SumGradientsKernel(Layout layout, Rows<T> input, Gated<T> gradient, Rows<Wide<T>> moments,
                       StripedSums sums) {
  using Values = Four<Wide<T>>;
  const int64_t end = layout.end_row();
  const int column = layout.column();
  const Values mean = moments.Load(0, column);
  Values sum = {};
  Values products = {};
#pragma unroll 2
  for (int64_t row = layout.first_row(); row < end; row += kRowLanes) {
    const Values x = input.Load(row, column);
    const Values g = gradient.Load(row, column);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sum[i] += g[i];
      products[i] += g[i] * (x[i] - mean[i]);
    }
  }
  WriteStripe(layout, sums, [&](int i) { return ChannelSums{sum[i], products[i]}; });
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 2)
    BackwardKernel(Layout layout, BackwardChannels<Wide<T>> channels, StripedSums own_sums,
                   StripedSums sums, Rows<T> input, Gated<T> gradient, Rows<T> input_gradient,
                   Rows<T> residual_gradient) {
  using W = Wide<T>;
  __shared__ Parts<kStripeLanes> parts;
  __shared__ Parts<kStripeLanes> own_parts;
  __shared__ AffineGradient<W> affines[kChannels];
  if (layout.stripe() == 0) {
    const ChannelSums own_total = AddStripes(layout, own_sums, own_parts);
    if (layout.leads()) channels.WriteGradients(layout.led_channel(), own_total);
  }
  const ChannelSums total = AddStripes(layout, sums, parts);
  if (threadIdx.x < kChannels)
    affines[threadIdx.x] =
        layout.leads() ? channels.Of(layout.led_channel(), total) : AffineGradient<W>{};
  __syncthreads();
  const AffineGradient<W>* const own = affines + Layout::own_channel();
  const int64_t end = layout.end_row();
  const int column = layout.column();
  for (int64_t row = layout.first_row(); row < end; row += kRowLanes) {
    Four<W> values = input.Load(row, column);
    const Four<W> g = gradient.Load(row, column);
    if (residual_gradient.data != nullptr) residual_gradient.Store(row, column, g);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      values[i] = (g[i] - own[i].shift - (values[i] - own[i].mean) * own[i].slope) * own[i].scale;
    input_gradient.Store(row, column, values);
  }
}

template <typename Body>
void WithAnyFloat(Element element, Body body) {
  if (element == Element::kFloat64) return body.template operator()<double>();
  WithNarrowFloat(element, body);
}

}  // namespace

void SumMoments(const Stream& stream, const View& input, const View& sums) {
  const Layout layout(input, sums.shape[0]);
  WithAnyFloat(input.element, [&]<typename T>() {
    Launch(stream, SumMomentsKernel<T>, layout.grid(), layout, Rows<T>(input), StripedSums(sums));
  });
}

void Normalize(const Stream& stream, const Norm& norm, const NormForward& pass) {
  const Layout layout(norm.input, NormStripes(norm.input.shape[0]));
  WithAnyFloat(norm.input.element, [&]<typename T>() {
    Launch(stream, NormalizeKernel<T>, layout.grid(), layout, ForwardChannels<Wide<T>>(norm, pass),
           StripedSums(pass.sums), norm.relu, Rows<T>(norm.input), Rows<T>(pass.residual),
           Rows<T>(norm.output));
  });
}

void SumNormGradients(const Stream& stream, const Norm& norm, const View& output_gradient,
                      const View& sums) {
  const Layout layout(norm.input, sums.shape[0]);
  WithAnyFloat(norm.input.element, [&]<typename T>() {
    Launch(stream, SumGradientsKernel<T>, layout.grid(), layout, Rows<T>(norm.input),
           Gated<T>(norm, output_gradient), Rows<Wide<T>>(norm.moments), StripedSums(sums));
  });
}

void NormalizeBackward(const Stream& stream, const Norm& norm, const NormBackward& pass) {
  const Layout layout(norm.input, NormStripes(norm.input.shape[0]));
  WithAnyFloat(norm.input.element, [&]<typename T>() {
    Launch(stream, BackwardKernel<T>, layout.grid(), layout, BackwardChannels<Wide<T>>(norm, pass),
           StripedSums(pass.own_sums), StripedSums(pass.sums), Rows<T>(norm.input),
           Gated<T>(norm, pass.output_gradient), Rows<T>(pass.input_gradient),
           Rows<T>(pass.residual_gradient));
  });
}

}  // namespace shardline::cuda
