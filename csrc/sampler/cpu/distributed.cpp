// The stages of a hop one by one, for a graph whose partitions lie on several machines.
#include <algorithm>
#include <cstdint>
#include <utility>

#include "common/cpu/results.h"
#include "common/export.h"
#include "sampler/cpu/blocks.h"
#include "sampler/cpu/relation.h"
#include "sampler/urn.h"

namespace pyg::sampler {
namespace {

Buffer<uint64_t> copy_of(const Indices& values) {
  Buffer<uint64_t> copy(values.size());
  for (int64_t i = 0; i < values.size(); ++i) copy[i] = values[i];
  return copy;
}

// The results are the offsets of each seed's edges, their targets and their ids.
cpu::Writer expand_seeds(Tensor length_tensor, Context context, Indices seeds, int64_t k,
                         Relation relation) {
  const Buffer<uint64_t> keys = context.keys_of(seeds);
  Picks picks = relation.pick({keys.data(), seeds.size()}, k, stream_of(0, 0), context);
  int64_t* const lengths = length_tensor.data<int64_t>();
  lengths[0] = picks.offsets.size();
  lengths[1] = lengths[2] = picks.size();
  return cpu::Writer([picks = std::move(picks), keying = context.keying](cpu::Results results) {
    std::copy(picks.offsets.begin(), picks.offsets.end(), results.next());
    std::transform(picks.targets.begin(), picks.targets.end(), results.next(),
                   [&](uint64_t key) { return keying.node(key); });
    std::copy(picks.edges.begin(), picks.edges.end(), results.next());
  });
}

// Fills `out` from `offsets[i]` up to `offsets[i + 1]` with the values from `starts[i]` on.
void take_ranges(Indices values, Indices starts, Tensor offset_tensor, Tensor out, int threads) {
  const int64_t* const offsets = offset_tensor.data<int64_t>();
  int64_t* const taken = out.data<int64_t>();
  for_blocks_filling(offsets, starts.size(), threads, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const int64_t shift = starts[i] - offsets[i];
      for (int64_t j = offsets[i]; j < offsets[i + 1]; ++j) taken[j] = values[shift + j];
    }
  });
}

// The position of each key, where the seeds come first and new keys follow as they appear.
void number_keys(Indices seeds, Indices keys, Tensor out) {
  NodeSet set;
  set.add_seeds(copy_of(seeds));
  Buffer<uint64_t> positions = copy_of(keys);
  set.add(positions);
  std::copy(positions.begin(), positions.end(), out.data<int64_t>());
}

}  // namespace

PYG_EXPORT(expand_seeds, expand_seeds)
PYG_EXPORT(take_ranges, take_ranges)
PYG_EXPORT(number_keys, number_keys)

}  // namespace pyg::sampler
