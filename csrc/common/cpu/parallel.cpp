// torch's OpenMP workers spin for a while after each op, so threads of our own would fight them for
// the cores. We borrow those workers, found at run time so that no second runtime gets linked.
#include "common/cpu/parallel.h"

#include <dlfcn.h>
#include <unistd.h>

#include <exception>
#include <fstream>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>

#include "common/export.h"

namespace pyg::cpu {
namespace {

// Whether this process came from a fork with no exec since. Only Linux tells.
bool born_by_fork() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string stat, skipped;
  std::getline(std::ifstream("/proc/self/stat"), stat, '\0');
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

// The fork may have come before this library was loaded, so a fork handler would not do.
const pid_t unforked_process = born_by_fork() ? 0 : getpid();

// OpenMP's workers do not survive a fork, and a child that calls on them waits for ever.
bool is_forked() { return getpid() != unforked_process; }

// The GNU, LLVM and Intel runtimes all have this entry point.
using OpenMpParallel = void (*)(void (*work)(void*), void* state, unsigned threads, unsigned flags);
const auto openmp_parallel = reinterpret_cast<OpenMpParallel>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));

void run_on_new_threads(int threads, void (*work)(void*), void* state) {
  std::vector<std::thread> helpers;
  helpers.reserve(threads);
  try {
    for (int i = 1; i < threads; ++i) helpers.emplace_back(work, state);
  } catch (const std::system_error&) {
    // The system is out of threads. Those that started share the work.
  }
  work(state);
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace

void run_on_threads(int threads, const std::function<void()>& work) {
  std::exception_ptr error;
  std::once_flag first_error;
  auto guarded = [&] {
    try {
      work();
    } catch (...) {
      std::call_once(first_error, [&] { error = std::current_exception(); });
    }
  };
  const auto enter = [](void* state) { (*static_cast<decltype(guarded)*>(state))(); };

  if (openmp_parallel && !is_forked()) {
    openmp_parallel(enter, &guarded, threads, 0);
  } else {
    run_on_new_threads(threads, enter, &guarded);
  }
  if (error) std::rethrow_exception(error);
}

PYG_EXPORT(is_forked, is_forked)

}  // namespace pyg::cpu
