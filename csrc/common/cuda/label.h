#pragma once

#include "common/export.h"

namespace pyg {

// A short text that a kernel can print, such as an op's name and one of its arguments.
struct Label {
  char text[64] = {};

  Label() = default;
  explicit Label(ArgumentReader& reader) {
    reader.read<std::string_view>().copy(text, sizeof text - 1);
  }
};

}  // namespace pyg
