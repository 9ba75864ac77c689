#pragma once

#include <array>
#include <compare>
#include <cstdint>

namespace shardline {

// By x, y, z.
using Triple = std::array<int32_t, 3>;

// The shape of a kernel. Its offsets are numbered with x varying fastest.
struct Window {
  static Window Cube(int32_t size, int32_t stride = 1) {
    return {{size, size, size}, {stride, stride, stride}};
  }

  auto operator<=>(const Window&) const = default;

  Triple size = {1, 1, 1};
  Triple stride = {1, 1, 1};
  Triple dilation = {1, 1, 1};
};

}  // namespace shardline
