#include "matmul/cuda/products.cuh"

template struct pyg::matmul::Products<pyg::matmul::Float16>;
