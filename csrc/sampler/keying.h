#pragma once

#include <cstdint>

namespace pyg::sampler {

// A sampled node is known by one key, which has its subgraph in the low bits and its id above them.
// Python keeps ids times subgraphs below 2^63, so the two fit.
class Keying {
 public:
  explicit Keying(int64_t subgraphs) {
    while (int64_t{1} << bits_ < subgraphs) ++bits_;
  }

  constexpr uint64_t key(uint64_t node, int64_t subgraph) const { return node << bits_ | subgraph; }
  constexpr int64_t node(uint64_t key) const { return key >> bits_; }
  constexpr int64_t subgraph(uint64_t key) const { return key & ((uint64_t{1} << bits_) - 1); }

 private:
  int bits_ = 0;
};

}  // namespace pyg::sampler
