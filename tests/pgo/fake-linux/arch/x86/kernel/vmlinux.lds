SECTIONS {
	. = 0xffffffff81000000;
	.text : { _stext = .; *(.text.hot .text.hot.*) *(.text .text.fixup) *(.text.*) _etext = .; }
	. = ALIGN(4096);
	.data : {
		*(.data .data.*)
		_edata = .;
	}
}
