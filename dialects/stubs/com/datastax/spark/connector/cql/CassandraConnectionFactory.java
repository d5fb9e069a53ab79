package com.datastax.spark.connector.cql;

import com.datastax.oss.driver.api.core.CqlSession;

public interface CassandraConnectionFactory {
    CqlSession createSession(CassandraConnectorConf conf);
}
