/* All that the server needs on one of qemu's Cortex-M boards. It does what hosted.h does. */
#include <stddef.h>
#include <stdint.h>

/* Semihosting: the emulator carries out an operation on the host. */
enum { HOST_OPEN = 0x01, HOST_WRITE = 0x05, HOST_READ = 0x06, HOST_EXIT = 0x18 };
enum { INPUT_MODE = 0, OUTPUT_MODE = 4, ERROR_MODE = 8, SUCCEEDED = 0x20026, FAILED = 0x20023 };

static int requests, answers, errors;

static int host(int operation, const void *argument) {
  register int result __asm__("r0") = operation;
  register const void *arguments __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(arguments) : "memory");
  return result;
}

static int open_stream(int mode) { return host(HOST_OPEN, (int[]){(int)":tt", mode, 3}); }

/* Whether all of them were moved. The host answers with how many are left. */
static int transfer(int operation, int stream, const char *memory, size_t bytes) {
  while (bytes) {
    size_t left = host(operation, (int[]){stream, (int)memory, bytes});
    if (left >= bytes) return 0;
    memory += bytes - left;
    bytes = left;
  }
  return 1;
}

static int read_request(void *memory, size_t bytes) {
  return transfer(HOST_READ, requests, memory, bytes);
}

static void write_answer(const void *memory, size_t bytes) {
  transfer(HOST_WRITE, answers, memory, bytes);
}

static void end_answer(void) {}

static void complain(const char *text) {
  for (; *text; text++) transfer(HOST_WRITE, errors, text, 1);
}

static void fail(const char *what, const char *why) {
  complain(what);
  complain(": ");
  complain(why);
  host(HOST_EXIT, (void *)FAILED);
}

/* The linker script places these. The board's memory starts as zeros. */
extern char heap_start[], heap_end[], stack_top[];

static void *allocate_zeros(size_t bytes) {
  static char *next = heap_start;
  if (bytes > (size_t)(heap_end - next)) return NULL;
  next += bytes;
  return next - bytes;
}

/* The emulator's time advances by instructions, so the system timer counts them. */
static struct {
  uint32_t control, reload, current;
} volatile *const timer = (void *)0xE000E010;
enum { TIMER_PERIOD = 1 << 24, TIMER_ON_WITH_INTERRUPT = 7, CALIBRATION_TURNS = 1 << 19 };

static volatile uint32_t timer_periods;
static double instructions_per_tick;

static void count_period(void) { timer_periods++; }

static inline __attribute__((always_inline)) uint64_t ticks_now(void) {
  uint32_t periods, left;
  do {
    periods = timer_periods;
    left = timer->current;
  } while (periods != timer_periods || !left);
  return (uint64_t)periods * TIMER_PERIOD + (TIMER_PERIOD - left);
}

/* In instructions, less those of this function's own arithmetic. */
static double seconds_now(void) {
  static uint64_t own_ticks;
  uint64_t entered = ticks_now();
  volatile double instructions = (entered - own_ticks) * instructions_per_tick;
  own_ticks += ticks_now() - entered;
  return instructions;
}

static void start_serving(void) {
  timer->reload = TIMER_PERIOD - 1;
  timer->control = TIMER_ON_WITH_INTERRUPT;
  int turns = CALIBRATION_TURNS;
  uint64_t before = ticks_now();
  __asm__ volatile(".syntax unified\n1: subs %0, #1\nbne 1b" : "+l"(turns) : : "cc");
  instructions_per_tick = 2.0 * CALIBRATION_TURNS / (ticks_now() - before);
}

static void report_fault(void) { fail("the core faulted", "a bad instruction or address"); }

int main(int count, char **arguments);

/* Nothing here may touch the FPU before it is on. */
void reset(void) {
#if __ARM_ARCH_ISA_THUMB > 1
  volatile uint32_t *const coprocessor_access = (void *)0xE000ED88;
  *coprocessor_access |= 0xF << 20;
  __asm__ volatile("dsb\nisb" : : : "memory");
#endif
  requests = open_stream(INPUT_MODE);
  answers = open_stream(OUTPUT_MODE);
  errors = open_stream(ERROR_MODE);
  int (*volatile serve)(int, char **) = main;
  serve(0, NULL);
  host(HOST_EXIT, (void *)SUCCEEDED);
}

enum { STACK, RESET_HANDLER, HARD_FAULT = 3, SYSTEM_TIMER = 15 };
__attribute__((section(".vectors"), used)) static void *const vectors[] = {
    [STACK] = stack_top,
    [RESET_HANDLER] = reset,
    [HARD_FAULT] = report_fault,
    [SYSTEM_TIMER] = count_period,
};
