quire_test(base quire_base)
