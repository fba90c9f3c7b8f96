reprise_test(net_test SOURCES connection_table_test.cc DEPS reprise_net)
