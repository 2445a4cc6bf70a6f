quire_test(parsers quire_text)
