quire_test(cluster quire_cluster test_support)
