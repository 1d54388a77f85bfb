#pragma once

#include <string>
#include <string_view>

namespace pyg {

// The names of the functions and kernels that this thread has run, while `debug` asks for them.
struct Trace {
  int listeners = 0;
  std::string lines;

  static Trace& mine() {
    static thread_local Trace trace;
    return trace;
  }

  void add(std::string_view name) {
    if (listeners) lines.append(name).push_back('\n');
  }
};

}  // namespace pyg
