quire_test(cpu quire_cpu)
