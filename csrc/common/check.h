#pragma once

#include <sstream>
#include <stdexcept>

namespace pyg {

// Reaches Python as a RuntimeError whose message is the parts, joined.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

// An index or offset is out of range. It reaches Python as an IndexError, and the op then finds the
// value and words the error.
struct BadIndex : std::runtime_error {
  using runtime_error::runtime_error;
};

// A call into tvm-ffi has failed, and its error is waiting to be raised.
struct PendingError {};

template <class... Parts>
void check(bool condition, const Parts&... message) {
  if (!condition) fail(message...);
}

}  // namespace pyg
