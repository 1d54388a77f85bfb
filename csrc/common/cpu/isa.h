// Instruction sets, chosen at run time. `Isa::call<function>(...)` compiles an inlined function for
// one of them. Everything else stays baseline code, so no wide instruction reaches an older CPU.
#pragma once

#define PYG_INLINE [[gnu::always_inline]] inline
#define PYG_INLINE_LAMBDA __attribute__((always_inline))

namespace pyg::cpu {

template <class T, int kBytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(kBytes)));
};

template <class T, int kBytes>
using Vector = typename VectorOf<T, kBytes>::type;

template <class V>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  V vector;
};

// Baseline code may not pass a wide vector by value, hence the references.
template <class V>
PYG_INLINE void load(V& vector, const void* address) {
  vector = static_cast<const Unaligned<V>*>(address)->vector;
}

template <class V>
PYG_INLINE void store(void* address, const V& vector) {
  static_cast<Unaligned<V>*>(address)->vector = vector;
}

struct Portable {
  static constexpr int kVectorBytes = 16;
  template <auto function, class... Arguments>
  [[gnu::noinline]] static void call(const Arguments&... arguments) {
    function(arguments...);
  }
};

#ifdef __x86_64__
struct Avx2 {
  static constexpr int kVectorBytes = 32;
  template <auto function, class... Arguments>
  [[gnu::target("avx2,fma")]] static void call(const Arguments&... arguments) {
    function(arguments...);
  }
};

struct Avx512 {
  static constexpr int kVectorBytes = 64;
  template <auto function, class... Arguments>
  [[gnu::target("avx512f,avx512bw,avx512vl,fma")]] static void call(const Arguments&... arguments) {
    function(arguments...);
  }
};
#endif

// Of the instruction set in use: the widest that the CPU has, unless a test has limited it.
int vector_bytes();

template <class Function>
void with_isa(Function function) {
#ifdef __x86_64__
  if (vector_bytes() == Avx512::kVectorBytes) return function(Avx512{});
  if (vector_bytes() == Avx2::kVectorBytes) return function(Avx2{});
#endif
  function(Portable{});
}

}  // namespace pyg::cpu
