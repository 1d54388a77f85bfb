#pragma once

#include "matmul/cuda/mainloop/pipeline_sm80.cuh"
#include "matmul/cuda/mainloop/span.cuh"

namespace pyg::matmul {

// `CopyPipeline` for matrices that are spans, and no wider than a tile.
template <class Tiling>
class SpanPipeline : public CopyPipeline<Tiling> {
  using Element = typename Tiling::Element;
  using Base = CopyPipeline<Tiling>;

 public:
  static constexpr bool kCanGather = false;

  template <int kExtent>
  using RowSlice = SpanSlice<Element, kExtent, Tiling::kDepth>;

  struct Map {
    const Element* limit;
  };

  template <class Tile>
  static Map map_ragged(const Matrix& matrix, int64_t rows, int width) {
    return {static_cast<const Element*>(matrix.data) + rows * width};
  }

  using Base::Base;

  template <class Tile>
  __device__ int load_ragged(Element* tile, const Matrix& matrix, const Map& map, int64_t row,
                             int /*column*/, int rows, int width) const {
    const Element* first = matrix.at<Element>(0, row, 0);
    if (threadIdx.x == 0) {
      *reinterpret_cast<typename Tile::Header*>(tile) = {Tile::kHeaderSize + skew_of(first), width};
    }
    load_span<Tiling::kThreads>(tile + Tile::kHeaderSize, first, rows * width, Tile::kRows * width,
                                map.limit);
    return rows;
  }
};

}  // namespace pyg::matmul
