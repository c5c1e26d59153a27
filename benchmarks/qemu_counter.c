/* A plugin for qemu-user 7.2. At each close(-1) of the guest, it prints the instructions run since
 * the last. Debian has no header for plugins, so the few functions used are declared here. */
#include <stdint.h>
#include <stdio.h>

typedef uint64_t plugin;
void qemu_plugin_register_vcpu_tb_trans_cb(plugin, void (*)(plugin, void *));
void qemu_plugin_register_vcpu_syscall_cb(plugin, void (*)(plugin, unsigned, int64_t, uint64_t));
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int operation, void *sum, uint64_t n);
size_t qemu_plugin_tb_n_insns(void *block);

enum { ADD = 0, AARCH64_CLOSE = 57 };
int qemu_plugin_version = 1;
static unsigned long long total;

static void instrument(plugin self, void *block) {
  qemu_plugin_register_vcpu_tb_exec_inline(block, ADD, &total, qemu_plugin_tb_n_insns(block));
}

static void report_at_marker(plugin self, unsigned cpu, int64_t call, uint64_t argument) {
  if (call == AARCH64_CLOSE && (int)argument == -1) {
    fprintf(stderr, "%llu\n", total);
    total = 0;
  }
}

int qemu_plugin_install(plugin self, void *about, int count, char **arguments) {
  qemu_plugin_register_vcpu_tb_trans_cb(self, instrument);
  qemu_plugin_register_vcpu_syscall_cb(self, report_at_marker);
  return 0;
}
