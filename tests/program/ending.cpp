// Preloaded into the program, this turns two rare races at its end into exit statuses.

#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

// The loader only warns if it cannot preload a library.
__attribute__((constructor)) static void announce() { fputs("watching threads\n", stderr); }

// Stands for CUDA's exit handler, which takes the GPU from threads that still use it.
__attribute__((destructor)) static void shut_down() { _exit(98); }

// In the first process of a container, a signal without a handler does nothing.
extern "C" int raise(int) noexcept { return 0; }

// glibc's own function can crash if the thread is about to end.
extern "C" int pthread_detach(pthread_t thread) noexcept {
    const timespec pause{0, 20'000'000};
    nanosleep(&pause, nullptr);
    if (pthread_tryjoin_np(thread, nullptr) == 0) _exit(99);
    return 0;
}
