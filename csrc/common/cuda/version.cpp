#include <cuda_runtime_api.h>

#include "common/export.h"

namespace pyg {
namespace {

int cuda_version() { return CUDART_VERSION; }

}  // namespace

PYG_EXPORT(cuda_version, cuda_version)

}  // namespace pyg
