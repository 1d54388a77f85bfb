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

template <class... Parts>
void check(bool condition, const Parts&... message) {
  if (!condition) fail(message...);
}

}  // namespace pyg
