. = ALIGN(8);
kpgo_records_start = .;
KEEP(*(__llvm_prf_data kpgo_units))
kpgo_records_end = .;
KEEP(*(__llvm_prf_cnts))
