#pragma once

#include <algorithm>

#include "attention/attention.h"
#include "common/cpu/scalar.h"
#include "reduce/cpu/gathered.h"
#include "reduce/cpu/reduce.h"

namespace pyg::attention {

using namespace cpu;

// The entries of a walk: the row at the other end, and the edge's number for each head.
template <class T>
struct Terms {
  using C = Compute<T>;

  Gathered<T> others;
  Gathered<C> numbers;
  int64_t head_width;

  // For rows that are not empty.
  Terms(Tensor rows, const Walk& walk, Tensor of_edges)
      : others(rows, walk.other, Tensor()),
        numbers(of_edges, walk.edge, Tensor()),
        head_width(rows.size(1) / of_edges.size(1)) {}

  // Calls `body(j, value, factor)` for column j of the span, in each entry.
  template <class Body>
  PYG_INLINE void for_each(const Piece& piece, Span span, Body body) const {
    const int64_t first_head = span.left / head_width;
    others.for_each(piece, span.left,
                    [&](int64_t entry, const T* __restrict row) PYG_INLINE_LAMBDA {
                      const C* factors = numbers.read(entry) + first_head;
                      if (head_width == 1) {
                        for (int64_t j = 0; j < span.columns; ++j) body(j, C(row[j]), factors[j]);
                        return;
                      }
                      int64_t head_end = (first_head + 1) * head_width - span.left;
                      for (int64_t j = 0; j < span.columns; head_end += head_width) {
                        const C factor = *factors++;
                        for (const int64_t end = std::min(head_end, span.columns); j < end; ++j) {
                          body(j, C(row[j]), factor);
                        }
                      }
                    });
  }
};

}  // namespace pyg::attention
