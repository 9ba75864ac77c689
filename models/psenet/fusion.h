#pragma once

#include <ATen/core/Tensor.h>

#include <span>

namespace shardline::psenet {

// The 3 × 3 convolution of all `levels`, each resized to the size of the first (bilinearly, corners
// aligned) and joined along the channels.
//
// Done in that order, it is half of PSENet's arithmetic. But resizing and convolving are both
// linear, so each of the nine taps can weigh a coarse level at its own size. What remains is to
// resize and shift the nine results and add them up, which is one matrix product for each axis.
at::Tensor ConvolvePyramid(std::span<const at::Tensor> levels, const at::Tensor& weight,
                           const at::Tensor& bias);

}  // namespace shardline::psenet
