/* Arm's MPS2 with a Cortex-M4 (AN386). EXTERNAL stands for a serial flash that is mapped. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 512K
  EXTERNAL (r) : ORIGIN = 0x00100000, LENGTH = 3M
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}

ENTRY(reset)
SECTIONS {
  /* The first pattern that matches a section places it, so this comes before .rodata*. */
  .weights : { *(.rodata.model_weights) } > EXTERNAL
  .text : { KEEP(*(.vectors)) *(.text.model_kernels) *(.text*) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH

  .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
  data_source = LOADADDR(.data);
  .bss : { bss_start = .; *(.bss*) bss_end = .; } > RAM
  .stack (NOLOAD) : ALIGN(8) { stack_bottom = .; . += 16K; stack_top = .; } > RAM
}
