// Bilinear sampling, shared by both kernels. It is plain C++, so the host runs it too.
#pragma once

#include <cmath>

#ifdef __CUDACC__
#define KEYHOP_SHARED __host__ __device__ __forceinline__
#else
#define KEYHOP_SHARED inline
#endif

namespace keyhop {

// The four cells around a point, as y * width + x. A cell outside the map is -1 and must not be read.
struct Corners {
  int cell[4];
  float weight[4];

  static KEYHOP_SHARED Corners outside() { return {{-1, -1, -1, -1}, {}}; }
};

KEYHOP_SHARED Corners cornersAt(float x, float y, int width, int height) {
  Corners corners = Corners::outside();
  // Negated, so that NaN fails too. Past here, the conversions to int cannot overflow.
  if (!(x > -1.F && x < width && y > -1.F && y < height)) return corners;
  float const left = floorf(x), top = floorf(y);
  for (int corner = 0; corner < 4; ++corner) {
    int const right = corner % 2, down = corner / 2;
    int const column = static_cast<int>(left) + right, row = static_cast<int>(top) + down;
    if (column >= 0 && column < width && row >= 0 && row < height)
      corners.cell[corner] = row * width + column;
    corners.weight[corner] = (right ? x - left : 1.F - (x - left)) * (down ? y - top : 1.F - (y - top));
  }
  return corners;
}

}  // namespace keyhop
