/* What main.c needs of a board. Here the host's files stand for a sensor and a radio. */
#include <stddef.h>

void board_receive(void *data, size_t bytes);
void board_send(const void *data, size_t bytes);
void board_print(const char *text);
void board_print_number(size_t number);

/* The most that has been in use since the start. */
size_t board_stack_bytes(void);
