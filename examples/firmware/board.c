/* Start-up code, and the files "inputs" and "outputs" of a debugger or qemu, by semihosting. */
#include "board.h"

#include <string.h>

enum { OPEN = 0x01, PRINT = 0x04, WRITE = 0x05, READ = 0x06, EXIT = 0x18 };
enum { READ_BINARY = 1, WRITE_BINARY = 5, SUCCEEDED = 0x20026, FAILED = 0x20023 };
enum { UNUSED_STACK = 0xA5 };

#define COPROCESSOR_ACCESS (*(volatile unsigned *)0xE000ED88)
#define FPU_ON (0xFu << 20)

/* From board.ld. */
extern char data_start[], data_end[], data_source[], bss_start[], bss_end[];
extern unsigned char stack_bottom[], stack_top[];

int main(void);

static int input_file, output_file;

static int host(int operation, const void *argument) {
  register int r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static void fail(void) { host(EXIT, (void *)FAILED); }

static int open_file(const char *name, int mode) {
  return host(OPEN, (int[]){(int)name, mode, strlen(name)});
}

void board_receive(void *data, size_t bytes) {
  if (host(READ, (int[]){input_file, (int)data, bytes})) fail();
}

void board_send(const void *data, size_t bytes) {
  if (host(WRITE, (int[]){output_file, (int)data, bytes})) fail();
}

void board_print(const char *text) { host(PRINT, text); }

void board_print_number(size_t number) {
  if (number >= 10) board_print_number(number / 10);
  board_print((char[]){'0' + number % 10, 0});
}

size_t board_stack_bytes(void) {
  const unsigned char *lowest = stack_bottom;
  while (*lowest == UNUSED_STACK) lowest++;
  return stack_top - lowest;
}

void reset(void) {
  COPROCESSOR_ACCESS |= FPU_ON;
  memcpy(data_start, data_source, data_end - data_start);
  memset(bss_start, 0, bss_end - bss_start);

  unsigned char *in_use;
  __asm__("mov %0, sp" : "=r"(in_use));
  for (volatile unsigned char *byte = stack_bottom; byte < in_use; byte++) *byte = UNUSED_STACK;

  input_file = open_file("inputs", READ_BINARY);
  output_file = open_file("outputs", WRITE_BINARY);
  host(EXIT, (void *)(main() ? FAILED : SUCCEEDED));
}

__attribute__((section(".vectors"), used))
static void *const vectors[] = {stack_top, reset, fail, fail};
