quire_test(engine quire_engine)
