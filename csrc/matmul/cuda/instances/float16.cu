#include "matmul/cuda/instances/products.cuh"

template struct pyg::matmul::Products<pyg::matmul::Float16>;
