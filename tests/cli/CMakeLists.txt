quire_test(flags quire_flags)
