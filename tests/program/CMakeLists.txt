quire_test(program quire_program)
