// For LD_PRELOAD: shifts the wall clock by the 64-bit number of seconds in the file $CLOCK_SHIFT,
// which a test may rewrite at any time. As in the kernel, a futex that waits for a time on that
// clock follows the shift.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

static int64_t Shift(void) {
  static const volatile int64_t* shift;
  if (!shift)
    shift = mmap(NULL, 8, PROT_READ, MAP_SHARED, open(getenv("CLOCK_SHIFT"), O_RDONLY), 0);
  return *shift;
}

int clock_gettime(clockid_t clock, struct timespec* time) {
  static int (*next)(clockid_t, struct timespec*);
  if (!next) next = dlsym(RTLD_NEXT, "clock_gettime");
  const int result = next(clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += Shift();
  return result;
}

int gettimeofday(struct timeval* restrict time, void* restrict zone) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  *time = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
  return 0;
}

static int64_t Nanoseconds(const struct timespec* time) {
  return time->tv_sec * 1000000000 + time->tv_nsec;
}

long syscall(long number, ...) {
  static long (*next)(long, ...);
  if (!next) next = dlsym(RTLD_NEXT, "syscall");
  long words[6];
  va_list list;
  va_start(list, number);
  for (int i = 0; i < 6; ++i) words[i] = va_arg(list, long);
  va_end(list);
  if (number != SYS_futex || !(words[1] & FUTEX_CLOCK_REALTIME) || !words[3]) {
    return next(number, words[0], words[1], words[2], words[3], words[4], words[5]);
  }
  // Wait a little at a time, and look at the clock in between.
  for (struct timespec now; clock_gettime(CLOCK_REALTIME, &now) == 0;) {
    const int64_t left = Nanoseconds((struct timespec*)words[3]) - Nanoseconds(&now);
    if (left <= 0) break;
    const struct timespec pause = {0, left < 50000000 ? left : 50000000};
    const long result = next(SYS_futex, words[0], FUTEX_WAIT_PRIVATE, words[2], &pause);
    if (result == 0 || errno != ETIMEDOUT) return result;
  }
  errno = ETIMEDOUT;
  return -1;
}
