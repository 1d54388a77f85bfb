#include "common/trace.h"

#include "common/export.h"

namespace pyg {
namespace {

// Returns where this listener's part of the trace starts.
int64_t start_trace() {
  Trace& trace = Trace::mine();
  if (trace.listeners++ == 0) trace.lines.clear();
  return trace.lines.size();
}

// Copies as much of that part as fits into a vector of bytes on the CPU, and returns how much.
int64_t stop_trace(int64_t start, Tensor text) {
  Trace& trace = Trace::mine();
  --trace.listeners;
  return trace.lines.copy(text.data<char>(), text.size(0), start);
}

}  // namespace

PYG_EXPORT(start_trace, start_trace)
PYG_EXPORT(stop_trace, stop_trace)

}  // namespace pyg
