// The arithmetic for one channel of batch_norm.h, on either device. W is float or double.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/batch_norm/batch_norm.h"
#include "ops/host_device.h"

namespace shardline {

struct ChannelSums {
  // Of `count` values and of their squares, from those of their distances to `pivot`. Distances to
  // one of the values can be summed in float32, however far from 0 the mean is.
  static constexpr ChannelSums Around(double pivot, double count, double sum, double squares) {
    return {count * pivot + sum, (count * pivot + 2 * sum) * pivot + squares};
  }

  constexpr void operator+=(const ChannelSums& other) {
    first += other.first;
    second += other.second;
  }

  double first;
  double second;
};

struct StripedSums {
  explicit StripedSums(const View& sums)
      : values(sums.As<double>()),
        stripes(values == nullptr ? 0 : sums.shape[0]),
        channels(values == nullptr ? 0 : sums.shape[2]) {}

  constexpr ChannelSums Get(int64_t stripe, int64_t c) const {
    return {values[2 * stripe * channels + c], values[(2 * stripe + 1) * channels + c]};
  }
  constexpr void Set(int64_t stripe, int64_t c, ChannelSums sums) const {
    values[2 * stripe * channels + c] = sums.first;
    values[(2 * stripe + 1) * channels + c] = sums.second;
  }

  double* values;
  int64_t stripes;
  int64_t channels;
};

// output = (input - mean) * scale + shift
template <typename W>
struct Affine {
  W mean;
  W scale;
  W shift;
};

template <typename W>
class ForwardChannels {
 public:
  ForwardChannels(const Norm& norm, const NormForward& pass)
      : channels_(norm.input.shape[1]),
        training_(pass.sums.data != nullptr),
        count_(norm.count),
        momentum_(pass.momentum),
        epsilon_(pass.epsilon),
        weight_(norm.weight.As<W>()),
        bias_(pass.bias.As<W>()),
        moments_(norm.moments.As<W>()),
        running_mean_(pass.running_mean.As<W>()),
        running_variance_(pass.running_variance.As<W>()) {}

  // One caller for each channel must `record` the moments and the running statistics.
  SHARDLINE_HOST_DEVICE Affine<W> Of(int64_t c, ChannelSums sums, bool record) const {
    const double share = count_ > 0 ? 1 / count_ : 0;
    const double mean = training_ ? sums.first * share : running_mean_[c];
    double variance = training_ ? sums.second * share - mean * mean : running_variance_[c];
    if (variance < 0) variance = 0;
    const double inverse = 1 / std::sqrt(variance + epsilon_);
    if (record) {
      moments_[c] = static_cast<W>(mean);
      moments_[channels_ + c] = static_cast<W>(inverse);
    }
    if (record && training_ && running_mean_ != nullptr && count_ > 1) {
      running_mean_[c] += momentum_ * (mean - running_mean_[c]);
      running_variance_[c] += momentum_ * (variance * count_ / (count_ - 1) - running_variance_[c]);
    }
    return {static_cast<W>(mean), static_cast<W>(inverse * weight_[c]), bias_[c]};
  }

 private:
  int64_t channels_;
  bool training_;
  double count_;
  double momentum_;
  double epsilon_;
  const W* weight_;
  const W* bias_;
  W* moments_;
  W* running_mean_;
  W* running_variance_;
};

// input gradient = (gradient - shift - (input - mean) * slope) * scale
template <typename W>
struct AffineGradient {
  W mean;
  W shift;
  W slope;
  W scale;
};

template <typename W>
class BackwardChannels {
 public:
  BackwardChannels(const Norm& norm, const NormBackward& pass)
      : channels_(norm.input.shape[1]),
        share_(norm.count > 0 ? 1 / norm.count : 0),
        weight_(norm.weight.As<W>()),
        moments_(norm.moments.As<W>()),
        weight_gradient_(pass.weight_gradient.As<W>()),
        bias_gradient_(pass.bias_gradient.As<W>()) {}

  constexpr AffineGradient<W> Of(int64_t c, ChannelSums sums) const {
    const double inverse = moments_[channels_ + c];
    return {moments_[c], static_cast<W>(sums.first * share_),
            static_cast<W>(sums.second * share_ * inverse * inverse),
            static_cast<W>(inverse * weight_[c])};
  }

  constexpr void WriteGradients(int64_t c, ChannelSums own) const {
    bias_gradient_[c] = static_cast<W>(own.first);
    weight_gradient_[c] = static_cast<W>(own.second * moments_[channels_ + c]);
  }

 private:
  int64_t channels_;
  double share_;
  const W* weight_;
  const W* moments_;
  W* weight_gradient_;
  W* bias_gradient_;
};

}  // namespace shardline
